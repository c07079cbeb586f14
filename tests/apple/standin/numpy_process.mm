#include "numpy_process.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <string_view>
#include <vector>

#include "rules.h"

namespace standin {
namespace {

constexpr int64_t kSharedBytes = int64_t{16} << 30;  // Address space only: pages appear as they are touched.
constexpr int64_t kAlignment = 64;

struct Process {
  std::mutex mutex;
  char* memory = nullptr;
  int socket = -1;
  FILE* replies = nullptr;

  Process() {
    const char* python = std::getenv("STANDIN_PYTHON");
    const char* modules = std::getenv("STANDIN_MODULES");
    require(python && modules,
            "STANDIN_PYTHON or STANDIN_MODULES is not set: run this through scripts/standin");
    int ends[2];
    const int file = memfd_create("standin", MFD_CLOEXEC);
    require(file >= 0 && ftruncate(file, kSharedBytes) == 0 &&
                socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0,
            "cannot make the channel to the NumPy process");
    memory = static_cast<char*>(mmap(nullptr, kSharedBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    require(memory != MAP_FAILED, "cannot map the memory shared with the NumPy process");
    spawn(python, std::string("PYTHONPATH=") + modules, ends[1], file);
    close(ends[1]);
    close(file);
    socket = ends[0];
    replies = fdopen(socket, "r");
  }

  // The socket is the child's standard input, and the shared memory its standard output.
  static void spawn(const char* python, const std::string& path, int channel, int file) {
    std::vector<const char*> variables{"OPENBLAS_NUM_THREADS=1", path.c_str()};
    for (char** each = environ; *each; ++each) {
      const std::string_view variable = *each;
      if (!variable.starts_with("LD_PRELOAD=") && !variable.starts_with("PYTHONPATH=") &&
          !variable.starts_with("OPENBLAS_"))
        variables.push_back(*each);
    }
    variables.push_back(nullptr);
    const char* arguments[] = {python, "-m", "apple_standin.server", nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, channel, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, file, STDOUT_FILENO);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);  // Ctrl-C does not reach a GPU.
    const int error = posix_spawnp(nullptr, python, &actions, &attributes, const_cast<char**>(arguments),
                                   const_cast<char**>(variables.data()));
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    require(error == 0, "cannot start STANDIN_PYTHON");
  }

  void send_line(std::string_view line) const {
    while (!line.empty()) {
      const ssize_t sent = send(socket, line.data(), line.size(), MSG_NOSIGNAL);
      require(sent >= 0 || errno == EINTR, "the NumPy process has died");
      if (sent > 0) line.remove_prefix(sent);
    }
  }

  std::string read_line() const {
    std::string line;
    for (int c = std::fgetc(replies); c != '\n'; c = std::fgetc(replies)) {
      if (c != EOF) {
        line += static_cast<char>(c);
        continue;
      }
      require(!std::feof(replies) && errno == EINTR, "the NumPy process has died");
      std::clearerr(replies);
    }
    return line;
  }
};

Process& process() {
  static const pid_t owner = getpid();
  require(owner == getpid(), "Metal was used after fork");
  static auto* instance = new Process;  // It ends when this process closes the socket by exiting.
  return *instance;
}

}  // namespace

Exchange::Exchange() : lock_(process().mutex) {}

int64_t Exchange::reserve(int64_t size) {
  const int64_t offset = used_;
  used_ += (size + kAlignment - 1) / kAlignment * kAlignment;
  require(used_ <= kSharedBytes, "a graph's data exceeds what the stand-in can hold");
  return offset;
}

char* Exchange::at(int64_t offset) { return process().memory + offset; }

std::string Exchange::ask(const std::string& fields) const {
  process().send_line("{" + fields + R"(,"free":)" + std::to_string(used_) + R"(,"macos":)" +
                      std::to_string(get("macos")) + R"(,"gpu":)" + std::to_string(get("gpu")) +
                      R"(,"readings":")" + other_readings() + "\"}\n");
  const std::string reply = process().read_line();
  if (reply.starts_with('!')) violation(reply.substr(1));
  return reply;
}

}  // namespace standin
