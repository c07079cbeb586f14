#include "coreml/package.h"

#include <unistd.h>

#include <filesystem>

#include "base/error.h"
#include "ir/formats/replacing_file.h"

namespace mg::coreml {
namespace {

namespace fs = std::filesystem;

// The identifiers need only differ within one package, and fixed ones make the output repeatable.
constexpr std::string_view kManifest = R"({
    "fileFormatVersion": "1.0.0",
    "itemInfoEntries": {
        "6D707367-7261-4068-8000-000000000001": {
            "author": "com.apple.CoreML",
            "description": "CoreML Model Specification",
            "name": "model.mlmodel",
            "path": "com.apple.CoreML/model.mlmodel"
        },
        "6D707367-7261-4068-8000-000000000002": {
            "author": "com.apple.CoreML",
            "description": "CoreML Model Weights",
            "name": "weights",
            "path": "com.apple.CoreML/weights"
        }
    },
    "rootModelIdentifier": "6D707367-7261-4068-8000-000000000001"
}
)";

// A new folder beside the target. It holds the new package, and for a moment the old one.
class StagingFolder {
 public:
  explicit StagingFolder(const fs::path& target) {
    for (int attempt = 0; attempt == 0 || !fs::create_directory(path_); ++attempt)
      path_ = target.parent_path() / str(".mpsgraph-", getpid(), "-package-", attempt, ".tmp");
  }
  StagingFolder(const StagingFolder&) = delete;
  StagingFolder& operator=(const StagingFolder&) = delete;
  ~StagingFolder() {
    std::error_code ignored;
    if (!is_kept_) fs::remove_all(path_, ignored);
  }

  fs::path package() const { return path_ / "new"; }

  void move_to(const fs::path& target) {
    if (!fs::exists(target)) return fs::rename(package(), target);
    const fs::path old = path_ / "old";
    fs::rename(target, old);
    try {
      fs::rename(package(), target);
    } catch (const fs::filesystem_error&) {
      // If even this fails, the old package must not be removed with the folder.
      is_kept_ = true;
      fs::rename(old, target);
      is_kept_ = false;
      throw;
    }
  }

 private:
  fs::path path_;
  bool is_kept_ = false;
};

void write_file(const fs::path& path, std::string_view bytes) {
  formats::ReplacingFile file(path);
  file.write(bytes);
  file.commit();
}

void write_contents(const EncodedModel& model, const fs::path& package) {
  const fs::path folder = package / "Data" / "com.apple.CoreML";
  fs::create_directories(folder / "weights");
  formats::ReplacingFile weights(folder / "weights" / "weight.bin");
  model.weights.write([&](std::string_view bytes) { weights.write(bytes); });
  weights.commit();
  write_file(folder / "model.mlmodel", model.specification);
  write_file(package / "Manifest.json", kManifest);
}

bool is_replaceable(const fs::path& path) {
  if (!fs::is_directory(path)) return false;
  return fs::is_empty(path) ||
         (fs::exists(path / "Manifest.json") && fs::is_directory(path / "Data" / "com.apple.CoreML"));
}

}  // namespace

void save_package(const EncodedModel& model, const std::string& path) {
  if (path.find('\0') != std::string::npos) fail(ErrorKind::Usage, "a path cannot contain a NUL byte");
  try {
    // A symbolic link stays, and its target is replaced.
    fs::path target = fs::weakly_canonical(fs::absolute(path));
    if (!target.has_filename()) target = target.parent_path();
    if (fs::exists(target) && !is_replaceable(target))
      fail(ErrorKind::Usage, "cannot write '", path, "': it exists, and is not a Core ML package");
    StagingFolder staging(target);
    write_contents(model, staging.package());
    staging.move_to(target);
  } catch (const fs::filesystem_error& error) {
    fail(ErrorKind::Usage, "cannot write '", path, "': ", error.code().message());
  }
}

}  // namespace mg::coreml
