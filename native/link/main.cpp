// socklab-link: a private link between two network namespaces. It needs neither netem nor any tool.
//
//   socklab-link make MTU MTU [SEED SHAPE SHAPE]     makes both namespaces, and the link between them
//   socklab-link relay NAME NAME SEED SHAPE SHAPE    links two interfaces that exist
//   socklab-link enter PID DESCRIPTOR PROGRAM...     runs a program in a namespace that `make` keeps
//
// shape.hpp lists the words of a SHAPE. The first two commands print "ready", and `make` adds its pid and
// the namespaces' descriptors. They run until their input ends, and then report on each direction in JSON.
// The input has the points of each trace in binary, and later the time at which the traces start.
//
// Without shapes, the link is one veth pair. With them, each end's veth leads to a bridge in a third
// namespace, and from there through a pair that takes no GSO packets. The relay thus sees the frames that a
// wire would carry, whatever offloads the ends use.
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "link/interfaces.hpp"
// Its kernel headers must follow those of the C library.
#include "link/direction.hpp"
#include "link/namespaces.hpp"

namespace socklab::link {
namespace {

using Words = std::span<const std::string>;

constexpr const char* kDataInterface = "socklab0";
constexpr int kLoopbackIndex = 1;
constexpr int kLeastIpv6Mtu = 1280;
constexpr std::size_t kRelayWords = 1 + (2 * Shape::kWords);

constexpr Nanos kLongestNapNs = 1'000'000;
// A timer wakes an idle CPU this much too late, so the relay wakes early and spins. In dense traffic that
// would take a whole CPU, and the frames leave in small batches instead.
constexpr Nanos kSpinNs = 150'000;
constexpr Nanos kBatchNs = 100'000;

struct Side {
  std::string input;
  std::string output;
};

// Waits until `until_ns`, or for a frame if `watched` has the sockets. Returns whether the input is readable.
bool wait_until(Nanos until_ns, std::span<pollfd> watched) {
  const Nanos wait_ns = std::clamp<Nanos>(until_ns - now_ns(), 0, kSecond);
  const timespec wait{wait_ns / kSecond, wait_ns % kSecond};
  ppoll(watched.data(), watched.size(), &wait, nullptr);
  return watched[0].revents != 0;
}

// False if the input ends first.
template <class Value>
bool read_input(std::span<Value> values) {
  for (auto rest = std::as_writable_bytes(values); !rest.empty();) {
    const ssize_t count = read(STDIN_FILENO, rest.data(), rest.size());
    if (count <= 0) return false;
    rest = rest.subspan(count);
  }
  return true;
}

std::array<Shape, 2> read_shapes(Words words) {
  std::array shapes{Shape::parse(words), Shape::parse(words.subspan(Shape::kWords))};
  for (Shape& shape : shapes) {
    if (!read_input(std::span(shape.trace))) throw std::invalid_argument("the trace was cut short");
  }
  return shapes;
}

void relay(const std::array<Side, 2>& sides, const std::string& seed, const std::array<Shape, 2>& shapes,
           const std::string& ready) {
  const std::uint64_t number = std::stoull(seed);
  std::seed_seq out_seed{number, number >> 32, std::uint64_t{0}};
  std::seed_seq back_seed{number, number >> 32, std::uint64_t{1}};
  Direction out(sides[0].input, sides[1].output, shapes[0], out_seed);
  Direction back(sides[1].input, sides[0].output, shapes[1], back_seed);
  prctl(PR_SET_TIMERSLACK, 1UL);
  setpriority(PRIO_PROCESS, 0, -15);  // if it may; the report shows whether it kept up
  std::cout << ready << '\n' << std::flush;

  std::array<pollfd, 3> watched{{{STDIN_FILENO, POLLIN}, {out.socket(), POLLIN}, {back.socket(), POLLIN}}};
  // Nothing that arrives during such a nap can fall due in it, so it need not wake the relay.
  const Nanos nap_ns = std::min(std::min(out.least_delay_ns(), back.least_delay_ns()) / 2, kLongestNapNs);
  for (Nanos delivered_ns = 0;;) {
    const int arrivals = int{out.receive()} + int{back.receive()};
    if (int{out.deliver()} + int{back.deliver()} > 0) delivered_ns = now_ns();
    const Nanos due_ns = std::min(out.next_due_ns(), back.next_due_ns());
    const bool sparse = due_ns - delivered_ns > 2 * kSpinNs;
    Nanos until_ns = sparse ? due_ns - kSpinNs : due_ns;
    if (!sparse && due_ns > now_ns() && nap_ns > kBatchNs)
      until_ns = std::max(due_ns, delivered_ns + kBatchNs);
    const bool naps = nap_ns > 0 && (arrivals > 0 || until_ns < now_ns() + nap_ns);
    if (naps) until_ns = std::min(until_ns, now_ns() + nap_ns);
    if (!wait_until(until_ns, std::span(watched).first(naps ? 1 : 3))) continue;
    Nanos start_ns = 0;
    if (!read_input(std::span(&start_ns, 1))) break;
    for (Direction* direction : {&out, &back}) direction->start_trace(start_ns);
  }
  out.report();
  back.report();
}

std::string mac_of(int number) { return {2, 0, 0, 0, 0, static_cast<char>(number)}; }

Interface data_interface(int number, int mtu, int space) {
  return {kDataInterface, 2 + number, mtu,
          attribute(IFLA_NET_NS_FD, bytes_of(space)) + attribute(IFLA_ADDRESS, mac_of(number + 1))};
}

// Returns the interfaces on which the relay meets this end.
Side wire_to_relay(int number, const Interface& end, int mtu) {
  const auto named = [&](const std::string& name, int place, const std::string& attributes = "") {
    return Interface{name + std::to_string(number), (10 * (number + 1)) + place, mtu, attributes};
  };
  const Interface bridge = named("bridge", 0);
  const Interface port = named("port", 1);
  const Interface splitter = named("splitter", 2, attribute(IFLA_GSO_MAX_SEGS, bytes_of(1)));
  const Interface tap = named("tap", 3);
  create_bridge(bridge);
  create_veth(port, end);
  create_veth(splitter, tap);
  for (const int index : {port.index, splitter.index})
    set_up(index, attribute(IFLA_MASTER, bytes_of(bridge.index)));
  for (const int index : {tap.index, bridge.index}) set_up(index);
  await_carrier(splitter.name);
  return {tap.name, port.name};
}

// Each end knows the other beforehand. While it asked, it would keep only its last few dozen packets.
void add_addresses(const Interface& end, int number, std::size_t paths) {
  const bool ipv6 = end.mtu >= kLeastIpv6Mtu && std::filesystem::exists("/proc/self/net/if_inet6");
  for (std::size_t path = 0; path < paths; ++path) {
    std::ostringstream four;
    std::ostringstream six;
    four << "10.0." << path << '.';
    six << "fd00:" << std::hex << path << "::";
    const auto add = [&](std::uint8_t family, const std::string& network, std::uint8_t prefix) {
      add_address(end.index, family, network + std::to_string(number), prefix);
      add_neighbour(end.index, family, network + std::to_string(3 - number), mac_of(3 - number));
    };
    add(AF_INET, four.str(), 24);
    if (ipv6) add(AF_INET6, six.str(), 64);
  }
}

void make(Words words) {
  const bool shaped = words.size() > 2;
  const std::array<Shape, 2> shapes = shaped ? read_shapes(words.subspan(3)) : std::array<Shape, 2>{};
  gain_privileges();
  const std::array<int, 2> spaces{new_namespace(), new_namespace()};
  const int middle = new_namespace();
  const std::array<Interface, 2> ends{data_interface(0, std::stoi(words[0]), spaces[0]),
                                      data_interface(1, std::stoi(words[1]), spaces[1])};
  const int mtu = std::max(ends[0].mtu, ends[1].mtu);
  std::array<Side, 2> sides;
  if (shaped) {
    sides = {wire_to_relay(0, ends[0], mtu), wire_to_relay(1, ends[1], mtu)};
  } else {
    create_veth(ends[0], ends[1]);
  }
  for (const int i : {0, 1}) {
    enter(spaces[i]);
    for (const int index : {kLoopbackIndex, ends[i].index}) set_up(index);
  }
  for (const int i : {0, 1}) {
    enter(middle);
    if (shaped) await_carrier(sides[i].output);
    enter(spaces[i]);
    await_carrier(kDataInterface);
    add_addresses(ends[i], i + 1, shaped ? shapes[0].delays_ns.size() : 1);
    if (shapes[0].ecn || shapes[1].ecn) write_file("/proc/sys/net/ipv4/tcp_ecn", "1");
  }
  enter(middle);
  const std::string ready =
      "ready " + std::to_string(getpid()) + ' ' + std::to_string(spaces[0]) + ' ' + std::to_string(spaces[1]);
  std::ignore =
      std::signal(SIGPIPE, SIG_IGN);  // the namespaces must be emptied even if the controller is gone
  if (shaped) {
    relay(sides, words[2], shapes, ready);
  } else {
    std::cout << ready << '\n' << std::flush;
    std::cin.ignore(std::numeric_limits<std::streamsize>::max());
  }
  empty_namespaces(spaces);
}

void run(Words words, char** arguments) {
  const std::string command = words.empty() ? "" : words[0];
  if (command == "make" && (words.size() == 3 || words.size() == 3 + kRelayWords)) {
    make(words.subspan(1));
  } else if (command == "relay" && words.size() == 3 + kRelayWords) {
    relay({{{words[1], words[1]}, {words[2], words[2]}}}, words[3], read_shapes(words.subspan(4)), "ready");
  } else if (command == "enter" && words.size() > 3) {
    enter_that_of(words[1], words[2]);
    checked(execvp(arguments[3], arguments + 3), words[3]);
  } else {
    throw std::invalid_argument("only socklab itself starts this program");
  }
}

}  // namespace
}  // namespace socklab::link

int main(int count, char** arguments) {
  try {
    socklab::link::run(std::vector<std::string>(arguments + 1, arguments + count), arguments + 1);
  } catch (const std::exception& error) {
    std::cerr << "socklab-link: " << error.what() << '\n';
    return 1;
  }
}
