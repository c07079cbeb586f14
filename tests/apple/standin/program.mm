#include <cstring>
#include <sstream>

#include "graph.h"
#include "numpy_process.h"

namespace standin {
namespace {

std::string type_json(const Type& type) { return std::to_string(type.element) + ',' + describe(type.shape); }

void append(std::string& list, const std::string& item) { list += (list.empty() ? "" : ",") + item; }

std::string node_json(int index, const Node& node, Exchange& exchange) {
  const auto size = static_cast<int64_t>(node.bytes.size());
  const int64_t offset = exchange.reserve(size);
  std::memcpy(Exchange::at(offset), node.bytes.data(), size);
  return '[' + std::to_string(index) + ",\"" + node.selector + "\",[" + node.arguments + "]," +
         describe({offset, size}) + ']';
}

std::string request(const std::string& nodes, const std::string& feeds, const std::vector<int>& targets) {
  return R"("nodes":[)" + nodes + R"(],"feeds":[)" + feeds + R"(],"targets":)" +
         describe({targets.begin(), targets.end()});
}

Type read_type(std::istream& reply) {
  uint32_t element = 0;
  size_t rank = 0;
  reply >> element >> rank;
  Type type{static_cast<MPSDataType>(element), Extents(rank)};
  for (int64_t& extent : type.shape) reply >> extent;
  return type;
}

// A string or a vector of numbers, after its length.
template <class Items>
void save_items(std::ostream& file, const Items& items) {
  file << items.size() << ' ';
  file.write(reinterpret_cast<const char*>(items.data()), std::ssize(items) * sizeof items[0]);
}

template <class Items>
void load_items(std::istream& file, Items& items) {
  size_t count = 0;
  (file >> count).ignore();
  items.resize(count);
  file.read(reinterpret_cast<char*>(items.data()), std::ssize(items) * sizeof items[0]);
}

}  // namespace

Type Type::of(const View& view) {
  if (view.nibbles == MPSDataTypeInvalid) return {view.type, view.shape};
  Type type{view.nibbles, view.shape};
  type.shape.back() *= 2;
  return type;
}

std::string Type::describe() const {
  const char* kind = element == MPSDataTypeBool       ? "bool"
                     : element == MPSDataTypeBFloat16 ? "bfloat"
                     : (element & 0x10000000) != 0    ? "float"
                     : (element & 0x20000000) != 0    ? "int"
                                                      : "uint";
  return kind + std::to_string(element & 0xFFFF) + standin::describe(shape);
}

int Program::add(Node node) {
  const std::lock_guard lock(mutex_);
  nodes_.push_back(std::move(node));
  return static_cast<int>(nodes_.size()) - 1;
}

std::vector<int> Program::needed_by(const std::vector<int>& targets, bool stop_at_known) const {
  std::vector<bool> needed(nodes_.size());
  for (const int target : targets) needed[target] = true;
  std::vector<int> order;
  for (int i = static_cast<int>(nodes_.size()); i-- > 0;) {
    if (!needed[i]) continue;
    order.push_back(i);
    if (stop_at_known && nodes_[i].type) continue;
    for (const int operand : nodes_[i].operands) needed[operand] = true;
  }
  return {order.rbegin(), order.rend()};
}

std::vector<Type> Program::infer(const std::vector<int>& targets) {
  const std::lock_guard lock(mutex_);
  Exchange exchange;
  std::string nodes, feeds;
  std::vector<int> unknown;
  for (const int i : needed_by(targets, true)) {
    // A constant is sent again, since its value can decide a shape.
    if (nodes_[i].type && !nodes_[i].selector.starts_with("constant")) {
      append(feeds, '[' + std::to_string(i) + ',' + type_json(*nodes_[i].type) + ",null,null,0]");
      continue;
    }
    append(nodes, node_json(i, nodes_[i], exchange));
    if (!nodes_[i].type) unknown.push_back(i);
  }
  if (!unknown.empty()) {
    std::istringstream reply(exchange.ask(request(nodes, feeds, unknown) + R"(,"probe":true)"));
    for (const int i : unknown) nodes_[i].type = read_type(reply);
  }
  std::vector<Type> types;
  types.reserve(targets.size());
  for (const int target : targets) types.push_back(nodes_[target].type.value_or(Type{}));
  return types;
}

void Program::run(const std::map<int, Feed>& feeds, const std::vector<int>& targets,
                  const std::vector<View>& results) {
  const std::lock_guard lock(mutex_);
  Exchange exchange;
  std::string nodes, fed;
  for (const int i : needed_by(targets, false)) {
    if (!nodes_[i].is_placeholder()) {
      append(nodes, node_json(i, nodes_[i], exchange));
      continue;
    }
    const auto& [view, strided_view] = feeds.at(i);
    const int64_t offset = exchange.reserve(view.packed_size());
    view.read(Exchange::at(offset));
    append(fed, '[' + std::to_string(i) + ',' + type_json(Type::of(view)) + ',' + std::to_string(offset) +
                    ',' + (strided_view ? describe(view.strides) : "null") + ',' +
                    std::to_string(view.offset) + ']');
  }
  Extents strided;
  for (size_t i = 0; i < targets.size(); ++i)
    if (!results[i].dense()) strided.push_back(targets[i]);
  std::istringstream reply(
      exchange.ask(request(nodes, fed, targets) + R"(,"probe":false,"strided":)" + describe(strided)));
  for (const View& result : results) {
    require(read_type(reply) == Type{result.type, result.shape}, "a result's shape depends on data");
    int64_t offset = 0;
    reply >> offset;
    result.write(Exchange::at(offset));
  }
}

std::vector<int> Program::placeholders_behind(const std::vector<int>& targets) {
  const std::lock_guard lock(mutex_);
  std::vector<int> found = needed_by(targets, false);
  std::erase_if(found, [&](int i) { return !nodes_[i].is_placeholder(); });
  return found;
}

std::string Program::text() {
  const std::lock_guard lock(mutex_);
  std::string text = "// Written by the stand-in, not by Apple's framework.\n";
  for (size_t i = 0; i < nodes_.size(); ++i)
    text += '%' + std::to_string(i) + " = " + nodes_[i].selector + '(' + nodes_[i].arguments + ")\n";
  return text;
}

void Program::save(std::ostream& file, const std::vector<int>& feeds, const std::vector<int>& targets) {
  const std::lock_guard lock(mutex_);
  file << nodes_.size() << ' ';
  for (const Node& node : nodes_) {
    for (const std::string* text : {&node.selector, &node.arguments, &node.bytes}) save_items(file, *text);
    save_items(file, node.operands);
  }
  for (const auto* positions : {&feeds, &targets}) save_items(file, *positions);
}

void Program::load(std::istream& file, std::vector<int>& feeds, std::vector<int>& targets) {
  size_t count = 0;
  file >> count;
  nodes_.resize(count);
  for (Node& node : nodes_) {
    for (std::string* text : {&node.selector, &node.arguments, &node.bytes}) load_items(file, *text);
    load_items(file, node.operands);
  }
  for (auto* positions : {&feeds, &targets}) load_items(file, *positions);
}

}  // namespace standin
