"""The wording of the errors and warnings that an agent reports as a code with arguments.

See `Message` in native/platform/errors.hpp. `{0}`, `{1}` and so on stand for the arguments.
"""

SEPARATOR = "\x1f"

_REBUILD = "rebuild the agent from this version of socklab"
_NAME_CPUS = 'name CPUs that this host allows in `cpus`, or leave it at "auto"'
_SOCKET_ENGINE = 'set engine = "socket"'
_NO_GSO = "lower `size`, or set gso = false"
_INSTALL_LIBRDMACM = "install librdmacm (rdma-core) on the host, or give its path in `rdma_library`"
_LOAD_SMC = "run `modprobe -a smc smc_diag` on the host"
_PRELOAD_PATH = "(give its path on that host, without spaces)"

UNSUPPORTED: dict[str, tuple[str, str]] = {
    # What the agent has.
    "unknown_setting": ("the agent does not know the setting '{0}'", _REBUILD),
    "unknown_workload": ("this agent has no workload '{0}'", "use an agent of the controller's version"),
    "agent_lacks": ("the {0} agent has no {1} '{2}'", "use a host that has it, or one of: {3}"),
    "engine_lacks": ("the {0} engine has no {1} '{2}'", "choose another engine, or one of: {3}"),
    "static_agent": (
        "{0} needs a shared library, which the static standalone agent cannot load",
        'give the host this machine\'s version of Python, and set launcher = "module"',
    ),
    # Threads, descriptors and memory.
    "threads_over_flows": ("there are more threads than flows", "lower `threads`, or raise `flows`"),
    "reader_without_worker": ("a reading thread has no worker", "set `workers` to at least `threads`"),
    "cannot_pin": ("cannot pin a thread to CPU {0}: {1}", _NAME_CPUS),
    "descriptor_limit": (
        "these flows need {0} descriptors, and the limit is {1}",
        "raise the hard descriptor limit (ulimit -Hn, or nofile in limits.conf), or use fewer flows",
    ),
    "send_memory": (
        "one thread's messages in flight would take over 1 GiB",
        "lower `size`, `batch` or `flows`",
    ),
    # Servers and proxies.
    "server_engine": ("the {0} engine cannot talk to an HTTP or a Redis server", _SOCKET_ENGINE),
    "program_on_windows": (
        "socklab cannot start a server or a proxy on Windows",
        "start it yourself, and give its `address`",
    ),
    "client_on_windows": ("socklab cannot start a client on Windows", "use a Linux host as the sender"),
    "foreign_proc": (
        "/proc belongs to another PID namespace, so the command's processes could not be found",
        "mount /proc in the host's prefix",
    ),
    # TLS.
    "tls_on_windows": ("the Windows agent has no TLS", "put this role on a Linux host, or set tls = false"),
    "tls_no_library": (
        "the host has no usable OpenSSL 3 or 1.1.1: {0}",
        "install the library there (libssl3 or openssl-libs), or name its folder in env.LD_LIBRARY_PATH",
    ),
    "tls_transport": (
        "TLS cannot run over {0}",
        'set transport = "tcp" or tls = false; tls.backend = false leaves only a backend\'s hop without TLS',
    ),
    "tls_engine": ("the {0} engine cannot carry TLS", _SOCKET_ENGINE),
    "tls_option": ("TLS cannot run with `{0}`", "leave `{0}` unset, or set tls = false"),
    "tls_cipher": (
        "{0} has no cipher suite {1}",
        "set tls.cipher to one that `openssl ciphers` lists on that host",
    ),
    # Sockets.
    "no_address_family": ("this kernel lacks the address family", "choose another `family` or `transport`"),
    "epoll_sockets": ("epoll cannot watch these sockets", 'set wait = "block", "spin" or "hybrid"'),
    "multicast_family": (
        "the multicast group and the data address are of different families",
        "name a group of the data address's family, or set `family`",
    ),
    "multicast_reuseport": (
        "each `reuseport` socket would get every multicast datagram",
        "set reuseport = false",
    ),
    "gso_over_mtu": ("with GSO each datagram must fit the path's MTU, which is {0}", _NO_GSO),
    "gso_refused": (
        "the kernel refused a GSO buffer ({0}): each datagram must fit the path's MTU, and the device must "
        "offload checksums",
        _NO_GSO,
    ),
    "zerocopy_refused": ("SO_ZEROCOPY was refused: {0}", "use TCP on Linux 4.14 or newer"),
    "splice_pipe": (
        "the kernel refused a pipe of 1 MiB for splice: {0}",
        'raise fs.pipe-max-size or fs.pipe-user-pages-soft, use fewer threads, or set zerocopy = "sendfile"',
    ),
    "zerocopy_memory": (
        "the kernel cannot pin one message for a zero-copy send",
        "raise the locked-memory limit (ulimit -l) and net.core.optmem_max, or lower `size` and `depth`",
    ),
    # Multipath TCP.
    "no_mptcp": ("this kernel has no Multipath TCP: {0}", "use Linux 5.16 or newer, with CONFIG_MPTCP"),
    "no_mptcp_info": (
        "this kernel does not tell whether Multipath TCP fell back to TCP: {0}",
        "use Linux 5.16 or newer",
    ),
    "mptcp_disabled": ("Multipath TCP is turned off on this host", "set the sysctl net.mptcp.enabled to 1"),
    # Shared memory and the fast path.
    "cannot_share": (
        "the sender cannot access the receiver's shared memory",
        "run both as the same user, in one network namespace or else in one PID namespace as root",
    ),
    "too_many_shm_flows": (
        "a thread can sleep on at most 128 shared-memory flows, and on several only from Linux 5.16",
        'give each thread fewer flows, or set wait = "spin"',
    ),
    "fast_path_workload": (
        "the fast path serves persistent TCP connections only",
        'set transport = "tcp" and a workload other than "connect", or fast_path = false',
    ),
    "fast_path_copies": ("the fast path always copies", "drop `zerocopy` and `skip_copy`, or `fast_path`"),
    "fast_path_queue": (
        "the fast path has no back-pressure, and would queue over 1 GiB in the kernel",
        "lower `size`, `depth` or `flows`",
    ),
    "bpf_forbidden": (
        "the fast path could not {0}: {1}",
        "run as root, or with CAP_BPF and CAP_NET_ADMIN (an inventory prefix of `sudo -n` does it)",
    ),
    "bpf_same_ports": (
        "the fast path could not {0}: {1} (two connections have the same ports)",
        "use one sender",
    ),
    "bpf_missing": (
        "the fast path could not {0}: {1}",
        "use Linux 4.20 or newer, with CONFIG_BPF_SYSCALL and CONFIG_BPF_STREAM_PARSER",
    ),
    # io_uring.
    "uring_forbidden": (
        "io_uring_setup failed: {0} "
        "(EPERM: a seccomp profile, kernel.io_uring_disabled or a security module forbids it)",
        f"allow io_uring for this user or container, or {_SOCKET_ENGINE}",
    ),
    "uring_memory": ("io_uring_setup failed: {0}", "raise the locked-memory limit (ulimit -l)"),
    "uring_missing": (
        "io_uring_setup failed: {0}",
        "use Linux 5.11 or newer with io_uring built in, allow it in a container's seccomp profile, "
        f"or {_SOCKET_ENGINE}",
    ),
    "uring_sockets": ("io_uring cannot drive these sockets", _SOCKET_ENGINE),
    "uring_too_old": (
        "multishot receive and zero-copy send need Linux 6.0",
        "set multishot = false and zerocopy = false",
    ),
    "uring_register_buffers": (
        "registering {0} bytes of buffers failed: {1}",
        "raise the locked-memory limit (ulimit -l), or set registered_buffers = false",
    ),
    "uring_buffer_ring": ("the kernel refused a provided buffer ring: {0}", "set multishot = false"),
    "uring_zerocopy": ("io_uring refused a zero-copy send: {0}", "use TCP on Linux 6.2 or newer"),
    "cannot_pin_sqpoll": ("cannot pin the SQPOLL thread to CPU {0}", _NAME_CPUS),
    # Timestamps.
    "timestamps_engine": (
        "timestamps need the socket engine of a Linux host",
        f"{_SOCKET_ENGINE} and use Linux at both ends, or set timestamps = false",
    ),
    "timestamps_workload": (
        "timestamps split round trips only",
        'set workload = "pingpong" or "paced", or timestamps = false',
    ),
    "timestamps_transport": (
        "timestamps come from the kernel's TCP and UDP",
        'set transport = "tcp" or "udp", or timestamps = false',
    ),
    "timestamps_fast_path": (
        "timestamps are taken on packets, and the fast path makes none",
        "set fast_path = false, or timestamps = false",
    ),
    "timestamps_batch": ("timestamps need a call for each message", "set batch = 1, or timestamps = false"),
    "timestamps_shared_socket": (
        "timestamps cannot be matched when threads share a socket, and with it one error queue",
        "set reuseport = true or threads = 1 for the receiver, or timestamps = false",
    ),
    "timestamps_samples": (
        "timestamps of the two ends are joined through the raw samples",
        "set max_samples above 0, or timestamps = false",
    ),
    "timestamps_foreign_tcp": ("the socket refused `timestamps`: {0}", "use the kernel's own TCP"),
    # RDMA and preloaded libraries.
    "no_rdma_device": (
        "this host has no RDMA device",
        "use hosts with RoCE, iWARP or InfiniBand adapters and load their driver; to try it without, "
        "run `rdma link add rxe0 type rxe netdev INTERFACE`",
    ),
    "no_active_rdma_port": (
        "no RDMA device of this host has an active port",
        "see `rdma link`, and check the cable, the interface and any subnet manager",
    ),
    "not_on_rdma_device": (
        "the data address {0} is on no RDMA device",
        "give the host the `address` of its RDMA interface in the inventory",
    ),
    "cannot_open_rdma_device": (
        "{0} cannot open this host's RDMA devices: {1}",
        "run `modprobe rdma_ucm`, install the device's provider (ibverbs-providers), and let this user "
        "open /dev/infiniband/*",
    ),
    "librdmacm_missing": ("librdmacm did not load: {0}", _INSTALL_LIBRDMACM),
    "not_librdmacm": ("{0} is not librdmacm: it lacks {1}", _INSTALL_LIBRDMACM),
    "no_smc_module": ("the smc module is not loaded", _LOAD_SMC),
    "no_smc_socket": ("this kernel opens no SMC socket: {0}", _LOAD_SMC),
    "no_smc_diag": (
        "the kernel does not tell which path its SMC sockets take: {0}",
        "run `modprobe smc_diag` on the host",
    ),
    "preload_engine": ("the {0} engine goes past a preloaded library", _SOCKET_ENGINE),
    "preload_fast_path": ("the fast path needs the kernel's own sockets", "drop `preload` or `fast_path`"),
    "rspreload_workload": (
        "librspreload is measured on persistent TCP connections only",
        'set transport = "tcp" and a workload other than "connect"',
    ),
    "rspreload_copies": ("rsockets always copy", "leave `zerocopy` and `skip_copy` unset"),
    "rspreload_timestamps": ("the kernel takes no timestamps on an rsocket", "set timestamps = false"),
    # Windows.
    "no_shared_memory": ("the Windows agent shares no memory through files", "use a Linux host"),
    "no_loopback_fast_path": (
        "{0} has no loopback fast path: SIO_LOOPBACK_FAST_PATH was refused with {1}",
        "use Windows 8, Windows Server 2012 or newer, or set fast_path = false",
    ),
    "winsock_batch": (
        "Winsock's plain calls move one datagram each, so `batch` cannot act",
        'set batch = 1, or engine = "iocp" or "rio"',
    ),
    "no_rio": (
        "{0} has no Registered I/O: its function table was refused with {1}",
        'use Windows 8, Windows Server 2012 or newer, or set engine = "iocp"',
    ),
    "rio_size": ("Registered I/O refused {0}: {1}", "lower `ring_buffers`, `flows`, `depth` or `size`"),
    "queue_memory": (
        "the buffers of one completion queue would take over 1 GiB",
        "lower `size`, `depth`, `flows` or `ring_buffers`",
    ),
}
"""The host cannot run the case as it was asked for: the reason, and the remedy."""

FAILED = {
    "call_failed": "{0}: {1}",
    # The control channel.
    "frame_cut": "the input ended inside a frame",
    "frame_too_large": "a frame's head is over the limit of {0} MiB",
    "frame_too_deep": "a frame is nested too deeply",
    "frame_with_blob": "a frame to an agent carries no blob",
    "frame_without_type": "a frame has no type",
    "frame_out_of_turn": "a '{0}' frame is unknown or out of turn",
    "result_too_large": "the result is too large for a frame: lower max_samples, threads or flows",
    "setting_not_integer": "'{0}' is not an integer in the allowed range",
    "setting_out_of_range": "'{0}' is outside {1} to {2}",
    "rate_not_positive": "'rate' must be positive",
    "lock_not_plain": "the host lock {0} is not a plain file of its own: remove it",
    # Connecting.
    "not_an_address": "'{0}' is not a numeric IPv4 or IPv6 address",
    "unknown_interface": "this host has no interface '{0}' for a link-local address",
    "bind_failed": "binding the data address {0}: {1}",
    "bind_port_taken": "binding the data address {0} (choose another `port`, or 0 for any): {1}",
    "bind_foreign_address": "binding the data address {0} (no interface of this host has it: give the host's "
    "own `address` in the inventory, and any that NAT gives it as `public_address`): {1}",
    "unreachable": "the data address {0} is unreachable: {1}",
    "not_listening": "connecting to {0} (check that the server or the proxy is running, and listens at this "
    "address and port): {1}",
    "no_route": "the data address {0} is unreachable (check the host's `address` and routes): {1}",
    "out_of_ports": "the host ran out of local ports (use fewer `flows`, or widen "
    "net.ipv4.ip_local_port_range): {0}",
    "no_free_port": "no local port came free within stall_timeout: widen net.ipv4.ip_local_port_range",
    "ends_disagree": "the two ends disagree on {0}",
    "preload_empty": "`preload` names no library",
    "preload_not_loaded": f"the preload library did not load: {{0}} {_PRELOAD_PATH}",
    "preload_not_passed": "the preload library did not load: LD_PRELOAD did not reach the agent "
    + _PRELOAD_PATH,
    # TLS.
    "tls_certificate": "the server's certificate was refused: {0} (tls.ca names the certificates to trust)",
    "tls_name": "the server's certificate was refused: {0}, as it is not for {1} (tls.server_name gives the "
    "name to expect)",
    "tls_client_certificate": "the client's certificate was refused: {0}",
    "tls_handshake": "the TLS handshake failed: {0} (check that the server speaks TLS at this port, takes "
    "tls.version and tls.cipher, and needs no other tls.cert)",
    "tls_closed": "the connection was closed during the TLS handshake (check that the server speaks TLS at "
    "this port)",
    "tls_silent": "the TLS handshake had not ended after {0} ms (stall_timeout; check that the server speaks "
    "TLS at this port, and serves this many connections at once)",
    "tls_failed": "the TLS connection failed: {0}",
    "tls_file": "the host's OpenSSL refused a certificate or a key: {0}",
    # Traffic.
    "stalled": "nothing was delivered for {0} ms (stall_timeout) while messages were due",
    "flows_stalled": "nothing was delivered for {0} ms (stall_timeout) on {1} of a thread's {2} flows, "
    "though the others were served; a server or a proxy may have fewer workers than there are flows",
    "peer_closed": "the peer closed the connection in mid-trial",
    "closed_without_reply": "the receiver closed a connection without a reply",
    "closed_inside_request": "a connection ended inside a request",
    "corrupt_payload": "verify: a payload arrived corrupted",
    "out_of_order": "a reliable transport delivered a message that is foreign or out of order",
    "not_a_reply": 'the server sent something that is not a valid {0} reply: "{1}"',
    "not_an_echo": "the server sent something that is not an echo of the request",
    "unasked_reply": "the server sent more replies than it had requests; "
    "if its protocol is framed, it sends a greeting or server.frame ends a reply too early",
    "endless_reply": "a reply from the server had not ended after {0} ms (stall_timeout) and {1} bytes",
    "on_connect_error": 'the server answered request {0} of server.on_connect with the error "{1}"',
    "on_connect_closed": "the server closed the connection at request {0} of server.on_connect",
    "load_error": 'the server answered a request of server.load with the error "{0}"',
    "load_unanswered": "the server closed or refused a connection without a reply to server.load",
    "frame_too_long": "the length field of a reply says {0} bytes, and the limit is 1 GiB; "
    "check server.frame's offset and byte order",
    "frame_too_short": "the length field of a reply says {0} bytes, so the reply would end before its own "
    "fields; check server.frame",
    "unended_frame": "a reply had begun, but its end did not come for {0} ms (stall_timeout); "
    "check server.frame",
    "no_delimiter": "a reply had no delimiter within the limit of 1 GiB; check server.frame",
    "server_closed": "the server closed a connection without a reply",
    "server_gone": "the server refused new connections and did not come back, so it has stopped",
    "short_send": "a send finished with bytes left over",
    "buffer_over_slot": "a buffer is larger than its share of the send memory",
    "rio_corrupt": "RIODequeueCompletion: the completion queue is corrupt",
}

WARNINGS = (
    {
        "code": "wine",
        "cause": "an agent ran under Wine {0}, so the times and rates say nothing about Windows",
        "remedy": "Use the run as a test of function only, and measure on Windows itself.",
    },
    {
        "code": "coarse_timers",
        "cause": "Windows' timers count whole milliseconds, so the sender polled for up to 2 ms before "
        "each send, and its CPU time includes that",
        "remedy": "Take the sender's cost from a workload without a rate.",
    },
    {
        "code": "fast_path_deprecated",
        "cause": "Microsoft has deprecated SIO_LOOPBACK_FAST_PATH",
        "remedy": "Measure it for comparison, on a machine that may crash, and do not build on it.",
    },
    {
        "code": "fast_path_option",
        "cause": "SO_SNDBUF is not among the options that the fast path supports",
        "remedy": "Leave send_buffer unset.",
    },
)

# A socket option needs an entry in these two only if there is more to say than the default.
_OPTION_REMEDIES = {
    "congestion": "name one from net.ipv4.tcp_allowed_congestion_control, or load its module",
    "busy_poll": "run the agent with CAP_NET_ADMIN, on a kernel with CONFIG_NET_RX_BUSY_POLL",
    "gro": "use Linux 5.0 or newer",
    "gso": "use Linux 4.18 or newer",
    "cork": "set cork = false",
    "reuseport": "set reuseport = false",
    "multicast": "give the host an `address` on an interface that can do multicast",
    "timestamps": "use Linux 4.13 or newer, outside a sandbox that emulates its sockets",
}
_NOT_ON_WINDOWS = {
    "congestion": "the algorithm is chosen for the whole machine",
    "tos": "Winsock accepts IP_TOS and leaves the packets unmarked",
    "busy_poll": "there is no SO_BUSY_POLL",
    "gso": "this agent does not segment UDP",
    "gro": "this agent does not coalesce UDP",
    "zerocopy": "there is no MSG_ZEROCOPY, sendfile or splice",
    "cork": "there is no TCP_CORK",
    "skip_copy": "MSG_TRUNC does not discard a stream's bytes",
}


def failure(message: str) -> dict[str, str]:
    """The `status` and the `reason` of an error, and its `remedy` if the case is unsupported.

    Text without a known code, such as that of a C++ library's own exception, is the reason as it stands.
    """
    code, *arguments = message.split(SEPARATOR)
    if code in FAILED:
        return {"code": code, "reason": FAILED[code].format(*arguments), "status": "failed"}
    if code in UNSUPPORTED:
        reason, remedy = (text.format(*arguments) for text in UNSUPPORTED[code])
    elif code == "option_refused":
        reason, remedy = _option_refused(arguments[0].removesuffix("_ns"), arguments[1])
    elif code == "not_on_windows":
        reason, remedy = _not_on_windows(arguments[0].removesuffix("_ns"))
    else:
        return {"reason": ": ".join([code, *arguments]), "status": "failed"}
    return {"reason": reason, "remedy": remedy, "status": "unsupported"}


def warning(message: str) -> dict[str, str]:
    code, *arguments = message.split(SEPARATOR)
    found = {each["code"]: each for each in WARNINGS}[code]
    return found | {"cause": found["cause"].format(*arguments)}


def _option_refused(setting: str, error: str) -> tuple[str, str]:
    return f"the socket refused `{setting}`: {error}", _OPTION_REMEDIES.get(setting, "leave it unset")


def _not_on_windows(setting: str) -> tuple[str, str]:
    if setting == "reuseport":
        return (
            "Windows has no SO_REUSEPORT, so `reuseport` cannot act",
            'set reuseport = false: with engine = "iocp" or "rio", the threads share one queue',
        )
    cause = _NOT_ON_WINDOWS.get(setting, "Winsock has no such option")
    return (
        f"`{setting}` cannot act on Windows: {cause}",
        "leave it unset, or set it only for a role on a Linux host",
    )
