// The two loops of `mpsgraph.text` that would take Python longer than a GPU takes to embed their sentences.
#include <pybind11/stl.h>

#include <set>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "bindings/bindings.h"

namespace mg::bindings {
namespace {

// From a word to the bytes of its ids. It is used only under the GIL.
class WordTable {
 public:
  void add(std::string_view word, std::string_view ids) {
    constexpr size_t kEntryBytes = 96;
    if (ids_.emplace(word, ids).second) nbytes_ += kEntryBytes + word.size() + ids.size();
  }

  size_t nbytes() const { return nbytes_; }

  // The first `room` bytes of each text's ids, and the words that are missing from them for being unknown.
  py::tuple look_up(const std::vector<std::string_view>& texts, size_t room) const {
    py::list found;
    std::unordered_set<std::string_view> unknown;
    std::string ids;
    for (const std::string_view text : texts) {
      ids.clear();
      for (size_t start = 0; start < text.size() && ids.size() < room;) {
        const std::string_view word = text.substr(start, text.find(' ', start) - start);
        if (const auto entry = ids_.find(word); entry != ids_.end()) {
          ids += entry->second;
        } else {
          unknown.insert(word);
        }
        start += word.size() + 1;
      }
      found.append(py::bytes(ids.data(), std::min(ids.size(), room)));
    }
    return py::make_tuple(found, unknown);
  }

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };
  std::unordered_map<std::string, std::string, Hash, std::equal_to<>> ids_;
  size_t nbytes_ = 0;
};

// Each item in turn goes to the fullest row that has room, or else opens a row of its own entry in `widths`.
// Gives each item's row, column and place in the row, end to end, and each row's used columns.
auto fit_into_rows(const std::vector<int>& sizes, const std::vector<int>& widths) {
  if (sizes.size() != widths.size()) fail(ErrorKind::Shape, "each size needs a width");
  std::vector<int> places, used, counts;
  std::set<std::pair<int, int>> gaps_and_rows;
  for (size_t i = 0; i < sizes.size(); ++i) {
    auto best = gaps_and_rows.lower_bound({sizes[i], 0});
    if (best == gaps_and_rows.end()) {
      best = gaps_and_rows.emplace(widths[i], used.size()).first;
      used.push_back(0);
      counts.push_back(0);
    }
    const auto [gap, row] = gaps_and_rows.extract(best).value();
    places.insert(places.end(), {row, used[row], counts[row]++});
    used[row] += sizes[i];
    gaps_and_rows.emplace(gap - sizes[i], row);
  }
  return std::pair{places, used};
}

}  // namespace

void bind_sentences(py::module_& module) {
  py::class_<WordTable>(module, "WordTable")
      .def(py::init<>())
      .def("add", &WordTable::add)
      .def("nbytes", &WordTable::nbytes)
      .def("look_up", &WordTable::look_up);
  module.def("fit_into_rows", fit_into_rows);
}

}  // namespace mg::bindings
