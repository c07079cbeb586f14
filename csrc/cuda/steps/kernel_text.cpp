#include "cuda/steps/kernel_text.h"

#include "base/error.h"

namespace mg::cuda {
namespace {

// A mark is `label:value` between two of these. The label is a type, or the digits of a bound.
constexpr char kMark = '`';

std::string mark(const std::string& label, int64_t value) { return str(kMark, label, ':', value, kMark); }

bool is_bound(const std::string& label) { return label[0] >= '0' && label[0] <= '9'; }

template <class Replace>
std::string replace_marks(const std::string& text, Replace replace) {
  std::string result;
  size_t next = 0;
  for (size_t open = text.find(kMark); open != std::string::npos; open = text.find(kMark, next)) {
    const size_t close = text.find(kMark, open + 1);
    result.append(text, next, open - next);
    result += replace(text.substr(open + 1, close - open - 1));
    next = close + 1;
  }
  return result.append(text, next);
}

}  // namespace

std::string marked_count(int64_t value) { return mark("U", value); }
std::string marked_offset(int64_t value) { return mark("S", value); }
std::string marked_bytes(int64_t value) { return mark("i64", value); }
std::string marked_capacity(int64_t value, int64_t bound) { return mark(str(bound), value); }

KernelText::KernelText(ThreadBlock block, std::string parameters, const std::string& marked_body)
    : block_(block), parameters_(std::move(parameters)) {
  body_ = replace_marks(marked_body, [&](const std::string& inside) {
    const std::string label = inside.substr(0, inside.find(':'));
    (is_bound(label) ? capacities_ : sizes_).push_back(std::stoll(inside.substr(label.size() + 1)));
    return kMark + label + kMark;
  });
}

std::string KernelText::key() const {
  return str(block_.threads, ' ', block_.shared_bytes, ' ', block_.resident, ' ', block_.cluster, ' ',
             parameters_, '\n', body_);
}

std::string KernelText::definition(const std::string& name, const std::vector<bool>& varies) const {
  std::string parameters = parameters_;
  size_t next_size = 0;
  size_t next_capacity = 0;
  const std::string body = replace_marks(body_, [&](const std::string& label) {
    if (is_bound(label)) return varies.empty() ? str(capacities_[next_capacity++]) : label;
    const size_t index = next_size++;
    if (varies.empty() || !varies[index]) return str(sizes_[index], label == "U" ? "u" : "");
    parameters += str(", i64 size", index);
    return str(label, "(size", index, ')');
  });
  return str("extern \"C\" __global__ void __launch_bounds__(", block_.threads,
             block_.resident ? str(", ", block_.resident) : "", ") ",
             block_.cluster ? str("__cluster_dims__(", block_.cluster, ") ") : "", name, '(', parameters,
             ") {\n", body, "}\n");
}

}  // namespace mg::cuda
