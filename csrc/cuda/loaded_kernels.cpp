#include "cuda/loaded_kernels.h"

#include <algorithm>
#include <future>
#include <thread>

#include "cuda/kernel_cache.h"

namespace mg::cuda {
namespace {

// NVRTC uses one core, so a long list of kernels is dealt out to several modules.
size_t modules_for(size_t kernels) {
  constexpr size_t kMostInOneModule = 8, kMostModules = 16;
  if (kernels <= kMostInOneModule) return std::min<size_t>(kernels, 1);
  return std::min({kernels, kMostModules, std::max<size_t>(std::thread::hardware_concurrency(), 1)});
}

// Definition i is in module i % modules.
std::vector<Owned> load_modules(Context& context, const std::string& preamble,
                                const std::vector<std::string>& definitions,
                                const std::function<void()>& meanwhile) {
  std::vector<std::string> sources(modules_for(definitions.size()), preamble);
  for (size_t i = 0; i < definitions.size(); ++i) sources[i % sources.size()] += definitions[i];
  std::vector<std::future<std::string>> codes;
  codes.reserve(sources.size());
  // Either policy, so that a process that can start no more threads compiles on this one.
  for (const std::string& source : sources) {
    codes.push_back(std::async(std::launch::async | std::launch::deferred, compile_kernels, source,
                               context.architecture));
  }
  meanwhile();
  std::vector<Owned> modules;
  for (std::future<std::string>& code : codes) {
    Handle module = nullptr;
    check(driver().cuModuleLoadData(&module, code.get().data()), "load kernels");
    modules.emplace_back(module,
                         [&context](Handle loaded) { context.destroy(driver().cuModuleUnload, loaded); });
  }
  return modules;
}

auto count_set(const std::vector<bool>& flags) { return std::count(flags.begin(), flags.end(), true); }

}  // namespace

std::vector<bool> LoadedKernels::Form::varying_for(const std::vector<int64_t>& others) const {
  std::vector<bool> varying = varies;
  varying.resize(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i) varying[i] = varying[i] || sizes[i] != others[i];
  return varying;
}

bool LoadedKernels::Form::serves(const std::vector<int64_t>& others) const {
  return count_set(varying_for(others)) == count_set(varies);
}

void LoadedKernels::forget_unloaded() {
  for (auto& [key, forms] : forms_by_key_)
    std::erase_if(forms, [](const Form& form) { return form.module.expired(); });
  std::erase_if(forms_by_key_, [](const auto& entry) { return entry.second.empty(); });
}

std::vector<LoadedKernel> LoadedKernels::load(Context& context, const Plan& plan,
                                              const std::function<void()>& meanwhile) {
  // Another thread may drop a program at any time, so its modules are held before they are relied on.
  std::vector<std::shared_ptr<void>> held;
  for (const auto& [key, forms] : forms_by_key_) {
    for (const Form& form : forms) held.push_back(form.module.lock());
  }
  forget_unloaded();

  std::vector<std::string> missing;
  std::vector<std::pair<std::vector<Form>*, size_t>> chosen;
  for (const auto& [name, text, leaves_room] : plan.kernels) {
    std::vector<Form>& forms = forms_by_key_[plan.index_types + text.key()];
    const std::vector<int64_t>& sizes = text.sizes();
    const auto found =
        std::find_if(forms.begin(), forms.end(), [&](const Form& form) { return form.serves(sizes); });
    chosen.emplace_back(&forms, found - forms.begin());
    if (found != forms.end()) continue;
    // It grows out of the nearest form of an earlier program. Two layers of one program each keep their
    // sizes.
    std::vector<bool> varies;
    for (const Form& form : forms) {
      if (form.module.expired()) continue;
      std::vector<bool> varying = form.varying_for(sizes);
      if (varies.empty() || count_set(varying) < count_set(varies)) varies = std::move(varying);
    }
    missing.push_back(text.definition(name, varies));
    forms.push_back({sizes, std::move(varies), name});
  }

  const std::vector<Owned> compiled = load_modules(context, plan.preamble(), missing, meanwhile);
  size_t next = 0;
  std::vector<LoadedKernel> kernels(chosen.size());
  for (size_t i = 0; i < kernels.size(); ++i) {
    Form& form = (*chosen[i].first)[chosen[i].second];
    if (form.module.expired()) form.module = compiled[next++ % compiled.size()];
    LoadedKernel& kernel = kernels[i];
    kernel.module = form.module.lock();
    check(driver().cuModuleGetFunction(&kernel.function, kernel.module.get(), form.name.c_str()),
          "find a kernel");
    if (const int bytes = plan.kernels[i].text.block().shared_bytes; bytes > 0) {
      constexpr int kMostDynamicSharedBytes = 8;
      check(driver().cuFuncSetAttribute(kernel.function, kMostDynamicSharedBytes, bytes),
            "reserve shared memory");
    }
    if (plan.kernels[i].leaves_room) {
      constexpr int kPercentShared = 9;
      check(driver().cuFuncSetAttribute(kernel.function, kPercentShared, 100), "reserve shared memory");
    }
    for (size_t size = 0; size < form.varies.size(); ++size) {
      if (form.varies[size]) kernel.sizes.push_back(plan.kernels[i].text.sizes()[size]);
    }
  }
  return kernels;
}

}  // namespace mg::cuda
