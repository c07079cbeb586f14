#include "memory/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>
#include <system_error>

#include "base/error.h"
#include "memory/weight_cache.h"

namespace mg {
namespace {

constexpr int kSecondsToSettle = 3;

class MappedFile final : public Buffer {
 public:
  MappedFile(void* address, int64_t size) : Buffer(nullptr, static_cast<std::byte*>(address), size, true) {}
  ~MappedFile() override { munmap(address(), size()); }

  void release_pages(int64_t offset, int64_t size) override {
    // Rounding outwards is safe: a neighbour's page is simply read again.
    const int64_t page = sysconf(_SC_PAGESIZE);
    const int64_t first = std::clamp<int64_t>(offset, 0, this->size()) / page * page;
    const int64_t last = std::min(offset + size, this->size());
    if (first < last) madvise(address() + first, last - first, MADV_DONTNEED);
  }
};

struct OpenFile {
  int descriptor;
  ~OpenFile() {
    if (descriptor >= 0) close(descriptor);
  }
};

[[noreturn]] void fail_with_errno(const std::string& path) {
  const int code = errno;
  fail(code == ENOMEM ? ErrorKind::OutOfMemory : ErrorKind::Format, "cannot read '", path,
       "': ", std::generic_category().message(code));
}

}  // namespace

BufferPtr map_file(const std::string& path) {
  if (path.find('\0') != std::string::npos) fail(ErrorKind::Format, "a path cannot contain a NUL byte");
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const OpenFile file{open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  struct stat status = {};
  if (file.descriptor < 0 || fstat(file.descriptor, &status) != 0) fail_with_errno(path);
  if (!S_ISREG(status.st_mode)) {
    fail(ErrorKind::Format, "cannot read '", path, "': it is ",
         S_ISDIR(status.st_mode) ? "a folder, not a file" : "not a regular file");
  }
  if (status.st_size == 0) {
    static std::max_align_t nothing;
    return wrap_host(&nothing, 0, true, nullptr);
  }
  const auto map = [&] {
    // Shared, because that is the kind of mapping that Metal is known to wrap without a copy.
    void* address = mmap(nullptr, status.st_size, PROT_READ, MAP_SHARED, file.descriptor, 0);
    if (address == MAP_FAILED) fail_with_errno(path);
    return std::make_shared<MappedFile>(address, status.st_size);
  };
  // Timestamps are coarse, so a file that has just changed could change again without their showing it.
  if (std::time(nullptr) - status.st_ctime < kSecondsToSettle) return map();
  const std::string version = str("file ", status.st_dev, ' ', status.st_ino, ' ', status.st_size, ' ',
                                  status.st_mtime, ' ', status.st_ctime);
  return std::static_pointer_cast<MappedFile>(find_or_make(version, map));
}

}  // namespace mg
