#include "cuda/loaded_kernels.h"

#include <algorithm>

#include "cuda/kernel_cache.h"

namespace mg::cuda {
namespace {

std::shared_ptr<void> load_module(Context& context, const std::string& source) {
  Handle module = nullptr;
  check(driver().cuModuleLoadData(&module, compile_kernels(source, context.architecture).data()),
        "load kernels");
  return {module, [&context](Handle loaded) { context.destroy(driver().cuModuleUnload, loaded); }};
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

std::vector<LoadedKernel> LoadedKernels::load(Context& context, const Plan& plan) {
  // Another thread may drop a program at any time, so its modules are held before they are relied on.
  std::vector<std::shared_ptr<void>> held;
  for (const auto& [key, forms] : forms_by_key_) {
    for (const Form& form : forms) held.push_back(form.module.lock());
  }
  forget_unloaded();

  std::string missing;
  std::vector<std::pair<std::vector<Form>*, size_t>> chosen;
  for (const auto& [name, text] : plan.kernels) {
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
    missing += text.definition(name, varies);
    forms.push_back({sizes, std::move(varies), name});
  }

  const std::shared_ptr<void> compiled =
      missing.empty() ? nullptr : load_module(context, plan.preamble() + missing);
  std::vector<LoadedKernel> kernels(chosen.size());
  for (size_t i = 0; i < kernels.size(); ++i) {
    Form& form = (*chosen[i].first)[chosen[i].second];
    if (form.module.expired()) form.module = compiled;
    LoadedKernel& kernel = kernels[i];
    kernel.module = form.module.lock();
    check(driver().cuModuleGetFunction(&kernel.function, kernel.module.get(), form.name.c_str()),
          "find a kernel");
    for (size_t size = 0; size < form.varies.size(); ++size) {
      if (form.varies[size]) kernel.sizes.push_back(plan.kernels[i].text.sizes()[size]);
    }
  }
  return kernels;
}

}  // namespace mg::cuda
