// MPSGraphExecutable: shuffles its feeds, checks everything bound to it, and swaps the command buffer as it
// encodes.
#include <algorithm>
#include <filesystem>
#include <fstream>

#include "device.h"
#include "graph.h"

using namespace standin;

using DataArray = NSArray<MPSGraphTensorData*>;

@implementation MPSGraphExecutableExecutionDescriptor {
 @public
  std::vector<std::pair<id<MTLSharedEvent>, uint64_t>> _waits;
}

- (void)waitForEvent:(id<MTLSharedEvent>)event value:(uint64_t)value {
  enter(_cmd);
  _waits.emplace_back(event, value);
}

- (id)copyWithZone:(NSZone*)zone {
  return self;
}
@end

@implementation MPSGraphExecutableSerializationDescriptor
@end

namespace {

constexpr const char* kProgramFile = "program.standin";

void require_type(const char* what, size_t position, const Type& given, const Type& expected) {
  if (given != expected)
    violation(std::string(what) + ' ' + std::to_string(position) + " is " + given.describe() +
              " but the graph has " + expected.describe());
}

Type type_of(MPSGraphShapedType* type) { return {type.dataType, extents_of(type.shape)}; }

}  // namespace

@implementation MPSGraphExecutable {
  std::shared_ptr<Program> _program;
  std::vector<int> _feeds, _targets;
  std::vector<Type> _feedTypes, _targetTypes;
}

- (instancetype)initWithProgram:(std::shared_ptr<Program>)program
                          feeds:(MPSGraphTensorShapedTypeDictionary*)feeds
                        targets:(NSArray<MPSGraphTensor*>*)targets {
  require(feeds != nil && targets.count > 0, "a graph needs a feeds dictionary and a target");
  self = [super init];
  _program = std::move(program);
  for (MPSGraphTensor* target in targets) _targets.push_back([target indexIn:*_program]);
  _targetTensors = [targets copy];
  _targetTypes = _program->infer(_targets);

  const std::vector<int> used = _program->placeholders_behind(_targets);
  std::map<int, MPSGraphTensor*> by_age;
  for (MPSGraphTensor* tensor in feeds) by_age[[tensor indexIn:*_program]] = tensor;
  for (const int placeholder : used)
    require(by_age.contains(placeholder), "a placeholder is not among the feeds");
  if (other_reading("unused_feeds_are_dropped"))
    std::erase_if(by_age, [&](const auto& feed) { return !std::ranges::binary_search(used, feed.first); });

  // Neither the order of creation nor, from three feeds up, its reverse.
  for (const auto& [index, tensor] : by_age) _feeds.push_back(index);
  if (!_feeds.empty()) std::ranges::rotate(_feeds, _feeds.begin() + 1);
  _feedTypes = _program->infer(_feeds);
  NSMutableArray<MPSGraphTensor*>* order = [NSMutableArray array];
  for (size_t i = 0; i < _feeds.size(); ++i) {
    [order addObject:by_age[_feeds[i]]];
    require_type("feed", i, type_of(feeds[by_age[_feeds[i]]]), _feedTypes[i]);
  }
  _feedTensors = order;
  return allocation_fails() ? nil : self;
}

- (void)requireInputTypes:(NSArray<MPSGraphType*>*)types {
  require(types.count == _feeds.size(), "the number of input types is not the number of feeds");
  for (size_t i = 0; i < _feeds.size(); ++i)
    require_type("input", i, type_of(static_cast<MPSGraphShapedType*>(types[i])), _feedTypes[i]);
}

- (void)specializeWithDevice:(MPSGraphDevice*)device
                  inputTypes:(NSArray<MPSGraphType*>*)types
       compilationDescriptor:(MPSGraphCompilationDescriptor*)descriptor {
  enter(_cmd);
  [self requireInputTypes:types];
}

- (DataArray*)allocateResults {
  NSMutableArray<MPSGraphTensorData*>* results = [NSMutableArray array];
  for (const Type& type : _targetTypes) {
    MPSGraphTensorData* data =
        [[MPSGraphTensorData alloc] initWithView:View::allocate(type.shape, type.element, false)];
    require(data != nil, "MPSGraph could not allocate a result");
    [results addObject:data];
  }
  return results;
}

- (Pass)passReading:(DataArray*)inputs writing:(DataArray*)results {
  require(inputs != nil && inputs.count == _feeds.size(),
          "the number of inputs is not the number of feedTensors");
  require(results.count == _targets.size(), "the number of results is not the number of targetTensors");
  Pass pass;
  std::map<int, Feed> feeds;
  for (size_t i = 0; i < _feeds.size(); ++i) {
    const View& view = [inputs[i] view];
    require_type("input", i, Type::of(view), _feedTypes[i]);
    feeds[_feeds[i]] = {view, [inputs[i] isStridedView]};
    pass.reads.push_back(view.buffer);
  }
  std::vector<View> outputs;
  for (size_t i = 0; i < _targets.size(); ++i) {
    const View& view = [results[i] view];
    require_type("result", i, {view.type, view.shape}, _targetTypes[i]);
    require(!view.repeats_elements(), "a result overlaps itself");
    for (const auto& [index, feed] : feeds)
      require(!view.overlaps(feed.view), "a result overlaps an input, which is unconfirmed");
    for (const View& other : outputs) require(!view.overlaps(other), "two results overlap");
    outputs.push_back(view);
    pass.writes.push_back(view.buffer);
  }
  pass.work = [program = _program, targets = _targets, feeds, outputs] {
    program->run(feeds, targets, outputs);
  };
  return pass;
}

- (DataArray*)encodeToCommandBuffer:(MPSCommandBuffer*)commandBuffer
                        inputsArray:(DataArray*)inputs
                       resultsArray:(DataArray*)given
                executionDescriptor:(MPSGraphExecutableExecutionDescriptor*)descriptor {
  enter(_cmd);
  require([commandBuffer isKindOfClass:[MPSCommandBuffer class]],
          "a graph encodes only to an MPSCommandBuffer");
  DataArray* results = given ? [given copy] : [self allocateResults];
  Pass pass = [self passReading:inputs writing:results];
  [commandBuffer commitAndContinue];
  if (descriptor)
    for (const auto& [event, value] : descriptor->_waits)
      [commandBuffer encodeWaitForEvent:event value:value];
  [root_of(commandBuffer) encode:std::move(pass)];
  if (MPSGraphExecutableCompletionHandler handler = descriptor.completionHandler) {
    [commandBuffer addCompletedHandler:^(id<MTLCommandBuffer> finished) {
      handler(results, finished.error);
    }];
  }
  // A graph's waits cover only its own work.
  if (descriptor && !descriptor->_waits.empty()) [commandBuffer commitAndContinue];
  return results;
}

// There is no error argument, so a path that cannot be written is fatal.
- (void)serializeToMPSGraphPackageAtURL:(NSURL*)url
                             descriptor:(MPSGraphExecutableSerializationDescriptor*)descriptor {
  enter(_cmd);
  require(url.isFileURL, "a package needs a file URL");
  const std::filesystem::path path = url.path.UTF8String;
  std::error_code ignored;
  if (!descriptor.append) std::filesystem::remove_all(path, ignored);
  std::filesystem::create_directory(path, ignored);
  NSString* target = descriptor.minimumDeploymentTarget;
  std::ofstream manifest(path / "manifest.plist", std::ios::app);
  manifest << "// Minimum deployment target: " << (target ? target.UTF8String : "newest") << '\n'
           << _program->text() << std::flush;
  std::ofstream saved(path / kProgramFile, std::ios::binary);
  _program->save(saved, _feeds, _targets);
  require(manifest.good() && saved.flush().good(), "the package cannot be written");
}

// A loaded executable has no tensors, and so only the positions of its inputs and outputs.
- (instancetype)initWithMPSGraphPackageAtURL:(NSURL*)url
                       compilationDescriptor:(MPSGraphCompilationDescriptor*)descriptor {
  enter(_cmd);
  self = [super init];
  std::ifstream saved(std::filesystem::path(url.path.UTF8String) / kProgramFile, std::ios::binary);
  _program = std::make_shared<Program>();
  _program->load(saved, _feeds, _targets);
  require(saved.good(), "the package cannot be read");
  _feedTypes = _program->infer(_feeds);
  _targetTypes = _program->infer(_targets);
  return self;
}

- (void)dump {
  enter(_cmd);
  std::fputs(_program->text().c_str(), stderr);
}

- (NSString*)debugDescription {
  return @(_program->text().c_str());
}
@end
