// The host's lock: a file that one process at a time can have open for writing.
#include "platform/lock.hpp"

#include <cctype>

#include "platform/windows/win32.hpp"

// This one needs the system's headers above.
#include <sddl.h>

namespace socklab::os {
namespace {

// A path of the controller's own kind names no place here, but still names a lock of its own.
std::wstring lock_file(std::string path) {
  if (path.size() > 1 && path[1] == ':') return win32::widen(path);
  std::array<wchar_t, MAX_PATH> folder{};
  const DWORD length = GetEnvironmentVariableW(L"ProgramData", folder.data(), folder.size());
  std::ranges::replace_if(path, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '-');
  return std::wstring(length > 0 && length < folder.size() ? folder.data() : LR"(C:\ProgramData)") +
         LR"(\socklab)" + win32::widen(path) + L".lock";
}

std::optional<win32::Handle>& held_lock() {
  static std::optional<win32::Handle> file;
  return file;
}

// Null if another process has it open and does not share it.
HANDLE open_for_all_users(const std::wstring& name, DWORD sharing) {
  // Every user of the host takes the same lock, so all who have logged in may read and write it.
  SECURITY_ATTRIBUTES access{sizeof access, nullptr, FALSE};
  if (ConvertStringSecurityDescriptorToSecurityDescriptorW(L"D:(A;;FRFW;;;AU)(A;;FA;;;BA)", SDDL_REVISION_1,
                                                           &access.lpSecurityDescriptor, nullptr) == 0) {
    win32::fail("making the lock's permissions");
  }
  win32::Handle file(CreateFileW(name.c_str(), GENERIC_READ | GENERIC_WRITE, sharing, &access, OPEN_ALWAYS,
                                 FILE_FLAG_OPEN_REPARSE_POINT, nullptr));
  const DWORD error = GetLastError();
  LocalFree(access.lpSecurityDescriptor);
  if (!file && error == ERROR_SHARING_VIOLATION) return nullptr;
  if (!file) win32::fail("opening the host lock " + win32::narrow(name), error);
  BY_HANDLE_FILE_INFORMATION status{};
  if (GetFileInformationByHandle(file.get(), &status) == 0 || status.nNumberOfLinks != 1 ||
      (status.dwFileAttributes & FILE_ATTRIBUTE_REPARSE_POINT) != 0) {
    throw_error("lock_not_plain", win32::narrow(name));
  }
  HANDLE opened = file.get();
  file.release();
  return opened;
}

}  // namespace

// Windows cannot be asked who locks a range, so the earlier places are locked for a moment to find out.
bool is_first_in_queue(const std::string& path, std::int64_t ticket) {
  static HANDLE queue = nullptr;
  const auto low = static_cast<DWORD>(ticket);
  const auto high = static_cast<DWORD>(ticket >> 32);
  if (queue == nullptr) {
    queue = open_for_all_users(lock_file(path) + L".queue", FILE_SHARE_READ | FILE_SHARE_WRITE);
    OVERLAPPED place{};
    place.Offset = low;
    place.OffsetHigh = high;
    if (LockFileEx(queue, 0, 0, 1, 0, &place) == 0) win32::fail("joining the queue for the host lock");
  }
  if (LockFile(queue, 0, 0, low, high) == 0) return false;
  UnlockFile(queue, 0, 0, low, high);
  return true;
}

std::string lock_holder(const std::string& path) {
  const win32::Handle file(CreateFileW(lock_file(path).c_str(), GENERIC_READ,
                                       FILE_SHARE_READ | FILE_SHARE_WRITE, nullptr, OPEN_EXISTING,
                                       FILE_FLAG_OPEN_REPARSE_POINT, nullptr));
  std::array<char, 4096> text{};
  DWORD count = 0;
  if (file) ReadFile(file.get(), text.data(), text.size(), &count, nullptr);
  return {text.data(), count};
}

std::optional<std::string> lock_host(const std::string& path, const std::string& holder) {
  HANDLE file = open_for_all_users(lock_file(path), FILE_SHARE_READ);
  if (file == nullptr) return lock_holder(path);
  held_lock().emplace(file);
  // The holder's name is a courtesy to waiters: a full disk must not cost the lock.
  DWORD written = 0;
  SetEndOfFile(file);
  WriteFile(file, holder.data(), holder.size(), &written, nullptr);
  return std::nullopt;
}

void unlock_host() { held_lock().reset(); }

}  // namespace socklab::os
