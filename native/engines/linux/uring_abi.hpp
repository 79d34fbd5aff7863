// The part of io_uring's kernel interface that the engine uses. Declared here so that a build against old
// kernel headers still has the engine; what the running kernel offers is probed.
#pragma once

#include <array>
#include <cstdint>

namespace socklab::uring {

constexpr long kSetupCall = 425, kEnterCall = 426, kRegisterCall = 427;
constexpr long kRingsOffset = 0, kEntriesOffset = 0x10000000;

constexpr std::uint32_t kSetupSqPoll = 1U << 1, kSetupSqAffinity = 1U << 2, kSetupCqSize = 1U << 3,
                        kSetupClamp = 1U << 4, kSetupSubmitAll = 1U << 7, kSetupCoopTaskRun = 1U << 8,
                        kSetupTaskRunFlag = 1U << 9, kSetupSingleIssuer = 1U << 12,
                        kSetupDeferTaskRun = 1U << 13;
constexpr std::uint32_t kFeatureExtArg = 1U << 8;
constexpr std::uint32_t kSqNeedWakeup = 1U << 0, kSqCqOverflow = 1U << 1, kSqTaskRun = 1U << 2;
constexpr std::uint32_t kEnterGetEvents = 1U << 0, kEnterSqWakeup = 1U << 1, kEnterSqWait = 1U << 2,
                        kEnterExtArg = 1U << 3, kEnterRegisteredRing = 1U << 4;
constexpr std::uint32_t kRegisterBuffers = 0, kRegisterFiles = 2, kRegisterFilesUpdate = 6,
                        kRegisterProbe = 8, kRegisterRingFds = 20, kRegisterBufferRing = 22,
                        kRegisterNapi = 27;

constexpr std::uint8_t kOpReadFixed = 4, kOpWriteFixed = 5, kOpSendMsg = 9, kOpRecvMsg = 10, kOpSend = 26,
                       kOpRecv = 27, kOpSendZeroCopy = 47;
constexpr std::uint8_t kEntryFixedFile = 1U << 0, kEntryLink = 1U << 2, kEntryHardLink = 1U << 3,
                       kEntryBufferSelect = 1U << 5;
constexpr int kNoWait = 8;  // RWF_NOWAIT, in the message_flags of a read
// In Entry::modes.
constexpr std::uint16_t kMultishot = 1U << 1, kFixedBuffer = 1U << 2, kReportUsage = 1U << 3;

constexpr std::uint32_t kResultBuffer = 1U << 0, kResultMore = 1U << 1, kResultNotification = 1U << 3;
constexpr int kResultBufferShift = 16;
constexpr std::uint32_t kNotificationCopied = 1U << 31;

// struct io_uring_sqe
struct Entry {
  std::uint8_t opcode, flags;
  std::uint16_t modes;
  std::int32_t file;
  std::uint64_t offset, address;
  std::uint32_t length, message_flags;
  std::uint64_t user_data;
  std::uint16_t buffer_index, personality;  // buffer_index is also the group to select from
  std::uint32_t file_index;
  std::array<std::uint64_t, 2> unused;
};
static_assert(sizeof(Entry) == 64);

// struct io_uring_cqe
struct Result {
  std::uint64_t user_data;
  std::int32_t value;
  std::uint32_t flags;
};

// struct io_uring_params
struct Parameters {
  std::uint32_t sq_entries, cq_entries, flags, sq_thread_cpu, sq_thread_idle, features, wq_fd;
  std::array<std::uint32_t, 3> reserved;
  struct {
    std::uint32_t head, tail, ring_mask, ring_entries, flags, dropped, array, reserved;
    std::uint64_t user_address;
  } sq;
  struct {
    std::uint32_t head, tail, ring_mask, ring_entries, overflow, results, flags, reserved;
    std::uint64_t user_address;
  } cq;
};
static_assert(sizeof(Parameters) == 120);

// struct io_uring_getevents_arg
struct WaitArguments {
  std::uint64_t signal_mask;
  std::uint32_t signal_mask_size, padding;
  std::uint64_t timeout;
};

// struct io_uring_rsrc_update
struct ResourceUpdate {
  std::uint32_t offset, reserved;
  std::uint64_t data;
};

// struct io_uring_buf. In a ring's first element, `tail` is the ring's tail.
struct ProvidedBuffer {
  std::uint64_t address;
  std::uint32_t length;
  std::uint16_t id, tail;
};

// struct io_uring_buf_reg
struct BufferRingRegistration {
  std::uint64_t address;
  std::uint32_t entries;
  std::uint16_t group, flags;
  std::array<std::uint64_t, 3> reserved;
};

// struct io_uring_napi
struct NapiRegistration {
  std::uint32_t busy_poll_us;
  std::array<std::uint32_t, 3> unused;
};

// struct io_uring_recvmsg_out, which a multishot recvmsg puts before name, control data and payload.
struct ReceivedMessage {
  std::uint32_t name_length, control_length, payload_length, flags;
};

// struct io_uring_probe, without its list.
struct Probe {
  std::uint8_t last_opcode, count;
  std::array<std::uint8_t, 14> reserved;
};

}  // namespace socklab::uring
