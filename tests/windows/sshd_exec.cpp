// Starts the command in SSH_COMMAND with the very command line that Windows' sshd gives cmd.exe. Wine's own
// launcher would escape the quotes in it.
#include <windows.h>

#include <string>

int main() {
  const wchar_t* command = _wgetenv(L"SSH_COMMAND");
  if (command == nullptr) return 255;
  std::wstring line = LR"("c:\windows\system32\cmd.exe" /c ")" + std::wstring(command) + L'"';
  STARTUPINFOW streams{};
  streams.cb = sizeof streams;
  streams.dwFlags = STARTF_USESTDHANDLES;
  streams.hStdInput = GetStdHandle(STD_INPUT_HANDLE);
  streams.hStdOutput = GetStdHandle(STD_OUTPUT_HANDLE);
  streams.hStdError = GetStdHandle(STD_ERROR_HANDLE);
  PROCESS_INFORMATION child{};
  if (CreateProcessW(nullptr, line.data(), nullptr, nullptr, TRUE, 0, nullptr, nullptr, &streams, &child) ==
      0)
    return 255;
  DWORD status = 255;
  WaitForSingleObject(child.hProcess, INFINITE);
  GetExitCodeProcess(child.hProcess, &status);
  return static_cast<int>(status);
}
