// The two loops of `mpsgraph.text` that would take Python longer than a GPU takes to embed their sentences.
#include <pybind11/stl.h>

#include <array>
#include <bit>
#include <set>
#include <string>
#include <unordered_map>

#include "base/error.h"
#include "bindings/bindings.h"

namespace mg::bindings {
namespace {

using Ids = std::vector<int32_t>;

// Not those of <cctype>, which follow the locale.
bool is_space(char c) { return c == ' ' || c == '\n' || c == '\t' || c == '\r'; }
bool is_printable(char c) { return c > ' ' && c <= '~'; }
char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }
bool is_alphanumeric(char c) { return (lower(c) >= 'a' && lower(c) <= 'z') || (c >= '0' && c <= '9'); }

size_t scatter(uint64_t key) { return key * 0x9e3779b97f4a7c15U >> 32; }

py::bytes to_bytes(const Ids& ids) {
  return {reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof(int32_t)};
}

// Strings with an id each. A node is a slot of one hash table, keyed by its parent and its character.
class Trie {
 public:
  explicit Trie(const py::dict& ids) {
    size_t characters = 0;
    for (const auto& [text, id] : ids) characters += text.cast<std::string_view>().size();
    nodes_.resize(std::bit_ceil(characters + characters / 4 + 1));
    for (const auto& [text, id] : ids) {
      size_t node = root();
      for (const char c : text.cast<std::string_view>()) {
        const uint64_t key = key_of(node, c);
        node = slot_of(key);
        nodes_[node].key = key;
      }
      if (node != root()) nodes_[node].id = id.cast<int32_t>();
    }
  }

  // The size and id of the longest entry that the text starts with; the size is 0 if there is none.
  std::pair<size_t, int32_t> longest_prefix(std::string_view text) const {
    std::pair<size_t, int32_t> found;
    for (size_t node = root(), size = 0; size < text.size();) {
      node = slot_of(key_of(node, text[size++]));
      if (nodes_[node].key == 0) break;
      if (nodes_[node].id >= 0) found = {size, nodes_[node].id};
    }
    return found;
  }

 private:
  struct Node {
    uint64_t key = 0;  // 0 in an empty slot, of which there is always one
    int32_t id = -1;
  };

  size_t root() const { return nodes_.size(); }
  static uint64_t key_of(size_t parent, char c) { return (parent + 1) << 8 | static_cast<uint8_t>(c); }

  size_t slot_of(uint64_t key) const {
    for (size_t slot = scatter(key);; ++slot) {
      slot &= nodes_.size() - 1;
      if (nodes_[slot].key == key || nodes_[slot].key == 0) return slot;
    }
  }

  std::vector<Node> nodes_;
};

// BERT's tokenizer, for the words between spaces that are printable ASCII, and so need none of Unicode's
// tables. It asks Python about all others. It never changes, so threads share it without a lock.
class WordPieces {
 public:
  // `first` pieces start a word and `later` ones go on with it. `added` are the tokens, in lower case, that
  // the tokenizer looks for before it splits a text.
  WordPieces(const py::dict& first, const py::dict& later, const py::dict& added, size_t longest_word,
             bool lowers)
      : first_(first), later_(later), added_(added), longest_word_(longest_word), lowers_(lowers) {
    for (const auto& [token, id] : added)
      starts_added_[static_cast<uint8_t>(token.cast<std::string_view>().at(0))] = true;
  }

  // The ids of all the texts, and how many each has, as the bytes of int32 arrays. Each text has the first
  // `room` of its own between `opening` and `closing`. `ask` gives the ids of each word in a list.
  py::tuple encode(const std::vector<std::string_view>& texts, const Ids& opening, size_t room,
                   const Ids& closing, const py::function& ask) const {
    Draft draft{.recent = std::vector<Seen>(std::bit_ceil(std::min<size_t>(8 * texts.size(), 16384)))};
    {
      const GilRelease release;
      for (const std::string_view text : texts) read(text, room, draft);
    }
    const auto answers = ask(draft.questions).cast<std::vector<Ids>>();
    Ids ids, lengths;
    ids.reserve(draft.ids.size() + texts.size() * (opening.size() + closing.size()));
    size_t next = 0;
    for (const size_t end : draft.ends) {
      const size_t start = ids.size();
      ids.insert(ids.end(), opening.begin(), opening.end());
      for (; next < end; ++next) {
        if (const int32_t id = draft.ids[next]; id >= 0) {
          ids.push_back(id);
        } else {
          const Ids& answer = answers.at(~id);
          ids.insert(ids.end(), answer.begin(), answer.end());
        }
      }
      ids.resize(std::min(ids.size(), start + opening.size() + room));
      ids.insert(ids.end(), closing.begin(), closing.end());
      lengths.push_back(static_cast<int32_t>(ids.size() - start));
    }
    return py::make_tuple(to_bytes(ids), to_bytes(lengths));
  }

 private:
  struct Seen {
    std::string_view word;
    size_t first = 0;  // of its ids in the draft
    size_t count = 0;
  };

  // The texts' ids end to end, in which `~i` stands for the answer to question `i`.
  struct Draft {
    std::vector<Seen> recent;  // by hash: copying a common word's ids is quicker than spelling it again
    Ids ids;
    std::vector<size_t> ends;
    std::vector<std::string_view> questions;
    std::unordered_map<std::string_view, int32_t> asked;
    std::string lowered;  // the word at hand
  };

  void read(std::string_view text, size_t room, Draft& draft) const {
    for (size_t start = 0, end = 0, found = 0; start < text.size() && found < room; start = end + 1) {
      uint64_t hash = 0;
      for (end = start; end < text.size() && !is_space(text[end]); ++end) hash = hash * 131 + text[end];
      const std::string_view word = text.substr(start, end - start);
      if (word.empty()) continue;
      Seen& seen = draft.recent[scatter(hash) & (draft.recent.size() - 1)];
      const size_t first = draft.ids.size();
      if (seen.word == word) {
        for (size_t i = 0; i < seen.count; ++i) draft.ids.push_back(draft.ids[seen.first + i]);
      } else if (!spell(word, draft.lowered, draft.ids)) {
        const auto [entry, is_new] = draft.asked.try_emplace(word, draft.questions.size());
        if (is_new) draft.questions.push_back(word);
        draft.ids.resize(first);
        draft.ids.push_back(~entry->second);
      }
      seen = {word, first, draft.ids.size() - first};
      // An answer may have no ids at all.
      if (draft.ids.back() >= 0) found += seen.count;
    }
    draft.ends.push_back(draft.ids.size());
  }

  // False for a word that is left to Python, which includes one with a part that the pieces cannot spell.
  bool spell(std::string_view word, std::string& lowered, Ids& ids) const {
    if (lowered.size() < word.size()) lowered.resize(word.size());
    const std::string_view lower_case(lowered.data(), word.size());
    for (size_t i = word.size(); i-- > 0;) {
      if (!is_printable(word[i])) return false;
      lowered[i] = lower(word[i]);
      if (starts_added_[lowered[i]] && added_.longest_prefix(lower_case.substr(i)).first > 0) return false;
    }
    if (lowers_) word = lower_case;
    while (!word.empty()) {
      size_t size = 0;
      while (size < word.size() && is_alphanumeric(word[size])) ++size;
      size = std::max<size_t>(size, 1);  // a punctuation mark stands alone
      if (size > longest_word_ || !add_pieces(word.substr(0, size), ids)) return false;
      word.remove_prefix(size);
    }
    return true;
  }

  bool add_pieces(std::string_view part, Ids& ids) const {
    for (const Trie* pieces = &first_; !part.empty(); pieces = &later_) {
      const auto [size, id] = pieces->longest_prefix(part);
      if (size == 0) return false;
      ids.push_back(id);
      part.remove_prefix(size);
    }
    return true;
  }

  Trie first_;
  Trie later_;
  Trie added_;
  size_t longest_word_;
  bool lowers_;
  std::array<bool, 256> starts_added_{};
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
  py::class_<WordPieces>(module, "WordPieces")
      .def(py::init<const py::dict&, const py::dict&, const py::dict&, size_t, bool>())
      .def("encode", &WordPieces::encode);
  module.def("fit_into_rows", fit_into_rows);
}

}  // namespace mg::bindings
