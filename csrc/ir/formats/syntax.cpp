#include "ir/formats/syntax.h"

#include <algorithm>

#include "ir/graph.h"

namespace mg::formats {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr size_t kMaxAttributes = 64;

bool is_module(std::string_view name) {
  return name == "module" || name == "builtin.module" || name == "mps.module";
}
bool is_function(std::string_view name) {
  return name == "func" || name == "func.func" || name == "builtin.func" || name == "mps.func";
}

// Whether the text here opens a module or a function, as opposed to mentioning one.
bool opens_program(Scanner scanner) {
  const bool quoted = scanner.accept("\"");
  const std::string_view word = scanner.word();
  if (!is_module(word) && !is_function(word)) return false;
  if (quoted) return scanner.accept("\"()");
  const bool named = scanner.accept("@") && !scanner.word().empty();
  if (is_function(word)) return named && scanner.sees("(");
  scanner.accept_word("attributes");
  return scanner.sees("{");
}

bool opens_operation(Scanner scanner) {
  if (!scanner.accept("%") || scanner.word().empty()) return false;
  if (scanner.accept(":")) scanner.word();
  return scanner.accept(",") ? scanner.sees("%") : scanner.sees("=");
}

// A logger may have put its prefix on the program's first line, so any word can be the start.
size_t find_start(std::string_view text, size_t from) {
  for (size_t at = from; at < text.size(); ++at) {
    const char next = text[at];
    const auto before = static_cast<uint8_t>(at == from ? ' ' : text[at - 1]);
    const bool word_start = before <= ' ' || before >= 0x80 || before == ']' || before == ':';
    if (!word_start) continue;
    if (text.substr(at).starts_with("//")) {
      at = std::min(text.find_first_of("\r\n", at), text.size());
    } else if (next == '%' ? opens_operation({text, at})
                           : (next == 'm' || next == 'f' || next == '"') && opens_program({text, at})) {
      return at;
    }
  }
  return kNowhere;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text), in_(text, 0) {}

  ParsedModule program() {
    const size_t start = find_program(0);
    if (start != kNowhere) {
      in_.move_to(start);
      ParsedModule program = unwrap(operation());
      const size_t second = find_program(in_.position());
      if (second != kNowhere) in_.fail_at(second, "a second program starts here; keep only one in the text");
      return program;
    }
    return {{}, loose_operations()};
  }

 private:
  size_t find_program(size_t from) const {
    size_t start = find_start(text_, from);
    while (start != kNowhere && text_[start] == '%') start = find_start(text_, start + 1);
    return start;
  }

  Region loose_operations() {
    const size_t start = find_start(text_, 0);
    if (start == kNowhere) in_.fail_expecting("a graph: a module, a function or operations");
    in_.move_to(start);
    Region region;
    while (in_.sees("%") || in_.sees("\"func.return\"") || in_.sees("return %") ||
           in_.sees("func.return %")) {
      region.operations.push_back(operation());
    }
    if (in_.sees("}"))
      in_.fail_at(in_.position(), "this brace closes nothing; the start of the text is missing");
    if (find_start(text_, in_.position()) != kNowhere) in_.fail_expecting("an operation");
    return region;
  }

  ParsedModule unwrap(Operation outer) {
    if (outer.regions.size() != 1) in_.fail_at(outer.position, "expected one body");
    if (is_function(outer.name)) return {{}, std::move(outer.regions[0])};
    std::vector<Operation>& members = outer.regions[0].operations;
    // Core AI's graphs have a module of their own inside MLIR's.
    if (members.size() == 1 && members[0].name == "mps.module") return unwrap(std::move(members[0]));
    const auto is_main = [&](const Operation& member) {
      const DeclaredAttribute* name = find_attribute(member.attributes, "sym_name");
      if (!is_function(member.name) || name == nullptr) return members.size() == 1;
      Scanner value(text_, name->position);
      return members.size() == 1 || (value.sees("\"") ? value.raw_string() : value.word()) == "main";
    };
    const auto main = std::find_if(members.begin(), members.end(), is_main);
    if (main == members.end() || !is_function(main->name)) {
      if (members.empty()) in_.fail_at(outer.position, "the module is empty");
      return {std::move(outer.attributes), std::move(outer.regions[0])};
    }
    return {std::move(outer.attributes), unwrap(std::move(*main)).main};
  }

  Operation operation() {
    Operation op;
    op.position = in_.position();
    line_ += std::count(text_.begin() + counted_, text_.begin() + op.position, '\n');
    counted_ = op.position;
    op.line = line_;
    if (in_.sees("%")) in_.list_until("=", [&] { op.results.push_back(value_name(":", 1)); });
    if (in_.sees("\"")) {
      op.name = in_.raw_string();
      generic_form(op);
    } else {
      op.name = in_.word();
      if (op.name.empty()) in_.fail_expecting("an operation");
      custom_form(op);
    }
    op.source = location();
    return op;
  }

  void generic_form(Operation& op) {
    in_.expect("(");
    in_.list_until(")", [&] { op.operands.push_back(operand()); });
    if (in_.accept("<")) {
      attributes(op.attributes);
      in_.expect(">");
    }
    if (in_.accept("(")) in_.list_until(")", [&] { op.regions.push_back(region()); });
    if (in_.sees("{")) attributes(op.attributes);
    in_.expect(":");
    if (!in_.sees("(")) in_.fail_expecting("the operands' types in parentheses");
    const size_t types_position = in_.position();
    op.operand_types = types();
    if (op.operand_types.size() != op.operands.size()) {
      in_.fail_at(types_position,
                  str(op.operands.size(), " operands have ", op.operand_types.size(), " types"));
    }
    in_.expect("->");
    op.result_types = types();
  }

  // MLIR prints its own dialects' operations in forms of their own.
  void custom_form(Operation& op) {
    if (is_module(op.name) || is_function(op.name)) {
      definition(op);
    } else if (op.name == "scf.for") {
      for_loop(op);
    } else if (op.name == "scf.if") {
      op.operands.push_back(operand());
      if (in_.accept("->")) op.result_types = types();
      op.regions.push_back(region());
      if (in_.accept_word("else")) op.regions.push_back(region());
    } else if (op.name == "constant" || op.name == "arith.constant") {
      op.attributes.push_back({"value", in_.position(), text_.size()});
      in_.word();
      if (in_.sees("<")) in_.skip_brackets();
      if (in_.accept(":")) in_.type();
    } else {
      plain_form(op);
    }
  }

  // "name %a, %b[%c] : type, type to type"
  void plain_form(Operation& op) {
    if (op.results.empty() && !op.name.ends_with("return") && !op.name.ends_with("yield")) {
      in_.move_to(op.position);
      in_.fail_expecting("an operation");
    }
    while (in_.sees("%")) {
      op.operands.push_back(operand());
      if (in_.accept("[")) in_.list_until("]", [&] { op.operands.push_back(operand()); });
      in_.accept(",");
    }
    if (op.operands.empty() && op.results.empty()) return;
    in_.expect(":");
    in_.type();
    while (in_.accept(",")) in_.type();
    if (in_.accept_word("to")) op.result_types.push_back(in_.type());
  }

  void definition(Operation& op) {
    if (!in_.accept_word("private")) in_.accept_word("public");
    if (in_.accept("@")) {
      op.attributes.push_back({"sym_name", in_.position(), text_.size()});
      in_.sees("\"") ? in_.raw_string() : in_.word();
    }
    std::vector<Argument> parameters = is_function(op.name) ? arguments() : std::vector<Argument>();
    if (in_.accept("->")) types();
    if (in_.accept_word("attributes")) attributes(op.attributes);
    op.regions.push_back(region());
    if (!parameters.empty()) op.regions[0].arguments = std::move(parameters);
  }

  // "%i = %start to %end step %step iter_args(%value = %initial) -> (type) { ... }"
  void for_loop(Operation& op) {
    std::vector<Argument> parameters = {{operand(), {"index", DType::Int64}}};
    for (const std::string_view symbol : {"=", "to", "step"}) {
      in_.expect(symbol);
      op.operands.push_back(operand());
    }
    if (in_.accept("iter_args(")) {
      in_.list_until(")", [&] {
        parameters.push_back({operand()});
        in_.expect("=");
        op.operands.push_back(operand());
      });
      in_.expect("->");
      op.result_types = types();
      if (op.result_types.size() + 1 != parameters.size())
        in_.fail_at(op.position, "each value needs one type");
      for (size_t i = 1; i < parameters.size(); ++i) parameters[i].type = op.result_types[i - 1];
    }
    op.regions.push_back(region());
    op.regions[0].arguments = std::move(parameters);
  }

  Region region() {
    // The module's and the function's bodies come on top of the graph's own regions.
    if (++depth_ > kMaxRegionDepth + 2) {
      in_.fail_at(in_.position(), str("regions may nest at most ", kMaxRegionDepth, " deep"));
    }
    in_.expect("{");
    Region region;
    if (in_.accept("^")) {
      in_.word();
      if (in_.sees("(")) region.arguments = arguments();
      in_.expect(":");
    }
    while (!in_.accept("}")) region.operations.push_back(operation());
    --depth_;
    return region;
  }

  std::vector<Argument> arguments() {
    std::vector<Argument> list;
    in_.expect("(");
    in_.list_until(")", [&] {
      Argument& argument = list.emplace_back(Argument{operand()});
      in_.expect(":");
      argument.type = in_.type();
      if (in_.sees("{")) attributes(argument.attributes);
      location();
    });
    return list;
  }

  std::vector<DeclaredType> types() {
    if (!in_.accept("(")) return {in_.type()};
    std::vector<DeclaredType> list;
    in_.list_until(")", [&] {
      list.push_back(in_.type());
      if (in_.sees("{")) in_.skip_brackets();
    });
    return list;
  }

  void attributes(DeclaredAttributes& list) {
    in_.expect("{");
    in_.list_until("}", [&] {
      const size_t start = in_.position();
      const std::string_view name = in_.sees("\"") ? in_.raw_string() : in_.word();
      if (name.empty()) in_.fail_expecting("an attribute's name");
      if (find_attribute(list, name) != nullptr) in_.fail_at(start, str(excerpt(name), " is given twice"));
      if (list.size() == kMaxAttributes) in_.fail_at(start, str("more than ", kMaxAttributes, " attributes"));
      const bool has_value = in_.accept("=");
      const size_t position = in_.position();
      if (has_value) in_.skip_value();
      list.push_back({name, position, in_.position()});
    });
  }

  ValueName operand() { return value_name("#", 0); }

  ValueName value_name(std::string_view suffix, int64_t usual_number) {
    const size_t position = in_.position();
    in_.expect("%");
    const std::string_view name = in_.word();
    if (name.empty()) in_.fail_expecting("a value's name");
    return {name, position, in_.accept(suffix) ? in_.integer() : usual_number};
  }

  // Only a location that is one plain string means something to us.
  std::string location() {
    if (!in_.sees("loc(")) return "";
    // A compiler's diagnostics start with a location too, but on a line of their own.
    const size_t last = text_.find_last_not_of(" \t", in_.position() - 1);
    if (text_[last] == '\n' || text_[last] == '\r') return "";
    in_.expect("loc");
    Scanner inside = in_;
    in_.skip_brackets();
    inside.expect("(");
    std::string source = inside.sees("\"") ? inside.bytes() : "";
    return inside.sees(")") ? source : "";
  }

  std::string_view text_;
  Scanner in_;
  int depth_ = 0;
  size_t line_ = 1;
  size_t counted_ = 0;
};

}  // namespace

const DeclaredAttribute* find_attribute(const DeclaredAttributes& attributes, std::string_view name) {
  for (const DeclaredAttribute& attribute : attributes) {
    if (attribute.name == name) return &attribute;
  }
  return nullptr;
}

ParsedModule parse_program(std::string_view text) { return Parser(text).program(); }

}  // namespace mg::formats
