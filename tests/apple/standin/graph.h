// A graph is the list of the messages sent to it. Only the NumPy process knows what they mean.
#pragma once

#include <iosfwd>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "view.h"

namespace standin {

struct Type {
  MPSDataType element = MPSDataTypeInvalid;
  Extents shape;

  static Type of(const View& view);
  bool operator==(const Type&) const = default;
  std::string describe() const;
};

struct Node {
  std::string selector;
  std::string arguments;  // JSON
  std::vector<int> operands;
  std::string bytes;  // of a data constant
  std::optional<Type> type;

  bool is_placeholder() const { return selector.starts_with("placeholder"); }
};

struct Feed {
  View view;
  bool strided_view;
};

class Program {
 public:
  int add(Node node);
  // Checks every op that the targets need, without data.
  std::vector<Type> infer(const std::vector<int>& targets);
  void run(const std::map<int, Feed>& feeds, const std::vector<int>& targets,
           const std::vector<View>& results);
  std::vector<int> placeholders_behind(const std::vector<int>& targets);
  std::string text();
  void save(std::ostream& file, const std::vector<int>& feeds, const std::vector<int>& targets);
  void load(std::istream& file, std::vector<int>& feeds, std::vector<int>& targets);

 private:
  // In graph order. The walk does not go behind a node of known type when `stop_at_known` is set.
  std::vector<int> needed_by(const std::vector<int>& targets, bool stop_at_known) const;

  std::mutex mutex_;
  std::vector<Node> nodes_;
};

}  // namespace standin

@interface MPSGraphTensor (Standin)
- (int)indexIn:(const standin::Program&)program;
@end

@interface MPSGraphExecutable (Standin)
- (instancetype)initWithProgram:(std::shared_ptr<standin::Program>)program
                          feeds:(MPSGraphTensorShapedTypeDictionary*)feeds
                        targets:(NSArray<MPSGraphTensor*>*)targets;
@end
