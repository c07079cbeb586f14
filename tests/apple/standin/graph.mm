// MPSGraph. Its ops have no methods here: a message that the class lacks is recorded with its arguments, so a
// new op needs only its declaration and a function in the NumPy process.
#include "graph.h"

#include <cctype>
#include <cmath>
#include <cstdio>

#include "device.h"

using namespace standin;

@interface MPSGraphObject ()
// For op descriptors: the members of a JSON object, one for each factory argument.
- (std::string&)fields;
@end

@implementation MPSGraphTensor {
  std::shared_ptr<Program> _program;
  int _index;
}

+ (instancetype)tensorAt:(int)index of:(std::shared_ptr<Program>)program {
  MPSGraphTensor* tensor = [self new];
  tensor->_program = std::move(program);
  tensor->_index = index;
  return tensor;
}

- (int)indexIn:(const Program&)program {
  require(_program.get() == &program, "a tensor belongs to another graph");
  return _index;
}

- (MPSShape*)shape {
  return shape_of(_program->infer({_index})[0].shape);
}
- (MPSDataType)dataType {
  return _program->infer({_index})[0].element;
}
- (id)copyWithZone:(NSZone*)zone {
  return self;
}
@end

namespace {

template <class T>
T argument(NSInvocation* call, NSUInteger index) {
  T value{};
  [call getArgument:static_cast<void*>(&value) atIndex:static_cast<NSInteger>(index)];
  return value;
}

std::string real_json(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  char text[32];
  std::snprintf(text, sizeof text, "%.17e", value);
  return text;
}

std::string object_json(id object, const Program* program, Node& node) {
  if (!object) return "null";
  if ([object isKindOfClass:[NSNumber class]]) return std::to_string([object longLongValue]);
  if ([object isKindOfClass:[MPSGraphTensor class]]) {
    node.operands.push_back([object indexIn:*program]);
    return R"({"tensor":)" + std::to_string(node.operands.back()) + '}';
  }
  if ([object isKindOfClass:[NSData class]]) {
    NSData* data = object;
    node.bytes.assign(static_cast<const char*>(data.bytes), data.length);
    return R"({"bytes":true})";
  }
  if ([object isKindOfClass:[MPSGraphObject class]]) return '{' + [object fields] + '}';
  std::string items;
  for (id item in static_cast<NSArray*>(object))
    items += (items.empty() ? "" : ",") + object_json(item, program, node);
  return '[' + items + ']';
}

std::string argument_json(NSInvocation* call, NSUInteger index, const Program* program, Node& node) {
  switch (*[call.methodSignature getArgumentTypeAtIndex:index]) {
    case '@':
      return object_json((__bridge id)argument<void*>(call, index), program, node);
    case 'd':
      return real_json(argument<double>(call, index));
    case 'f':
      return real_json(argument<float>(call, index));
    case 'C':
      return argument<BOOL>(call, index) ? "true" : "false";
    case 'I':
      return std::to_string(argument<uint32_t>(call, index));
    case 'l':
    case 'q':
      return std::to_string(argument<int64_t>(call, index));
    case 'L':
    case 'Q':
      return std::to_string(argument<uint64_t>(call, index));
    default:
      violation(std::string(sel_getName(call.selector)) + " has an argument of a type that is not modelled");
  }
}

// descriptorWithStrideInX:groups: sets "strideInX" and "groups".
void record_fields(NSInvocation* call, std::string& fields) {
  constexpr std::string_view prefix = "descriptorWith";
  std::string_view rest = sel_getName(call.selector);
  enter(call.selector);
  if (!rest.starts_with(prefix)) violation(std::string(rest) + " is not modelled");
  rest.remove_prefix(prefix.size());
  Node unused;
  for (NSUInteger i = 2; !rest.empty(); ++i) {
    std::string key(rest.substr(0, rest.find(':')));
    rest.remove_prefix(key.size() + 1);
    key[0] = static_cast<char>(std::tolower(key[0]));
    fields += (fields.empty() ? "\"" : ",\"") + key + "\":" + argument_json(call, i, nullptr, unused);
  }
}

// The compiler stores each selector with the types of its declaration.
NSMethodSignature* declared_signature(SEL selector) {
  const char* types = sel_getTypeEncoding(selector);
  return types ? [NSMethodSignature signatureWithObjCTypes:types] : nil;
}

void set_result(NSInvocation* call, id object) {
  __autoreleasing id result = object;
  [call setReturnValue:static_cast<void*>(&result)];
}

}  // namespace

@implementation MPSGraphObject {
  std::string _fields;
}

- (std::string&)fields {
  return _fields;
}
+ (NSMethodSignature*)methodSignatureForSelector:(SEL)selector {
  return declared_signature(selector);
}
- (NSMethodSignature*)methodSignatureForSelector:(SEL)selector {
  return declared_signature(selector);
}

+ (void)forwardInvocation:(NSInvocation*)call {
  MPSGraphObject* descriptor = [self new];
  record_fields(call, descriptor->_fields);
  set_result(call, descriptor);
}
@end

#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wprotocol"
@implementation MPSGraphConvolution2DOpDescriptor
@end
@implementation MPSGraphConvolution3DOpDescriptor
@end
@implementation MPSGraphPooling2DOpDescriptor
@end
#pragma clang diagnostic pop

@implementation MPSGraphDevice
+ (instancetype)deviceWithMTLDevice:(id<MTLDevice>)device {
  enter(_cmd);
  require(device != nil, "a device is nil");
  return [self new];
}

- (id<MTLDevice>)metalDevice {
  return [StandinDevice shared];
}
@end

@implementation MPSGraphType
- (id)copyWithZone:(NSZone*)zone {
  return self;
}
@end

@implementation MPSGraphShapedType
- (instancetype)initWithShape:(MPSShape*)shape dataType:(MPSDataType)type {
  enter(_cmd);
  self = [super init];
  _shape = [shape copy];
  _dataType = type;
  return self;
}
@end

@implementation MPSGraphCompilationDescriptor
- (instancetype)init {
  self = [super init];
  _optimizationLevel = MPSGraphOptimizationLevel1;
  return self;
}

- (id)copyWithZone:(NSZone*)zone {
  return self;
}
@end

@implementation MPSGraph {
  std::shared_ptr<Program> _program;
}

+ (instancetype)new {
  return [[self alloc] init];
}

- (instancetype)init {
  enter("MPSGraph");
  self = [super init];
  _program = std::make_shared<Program>();
  return self;
}

- (BOOL)respondsToSelector:(SEL)selector {
  const bool is_op = std::string_view(sel_getName(selector)).ends_with(":name:");
  return exists(selector) && (is_op || [super respondsToSelector:selector]);
}

- (MPSGraphTensor*)add:(Node)node {
  return [MPSGraphTensor tensorAt:_program->add(std::move(node)) of:_program];
}

- (void)forwardInvocation:(NSInvocation*)call {
  enter(call.selector);
  Node node{.selector = sel_getName(call.selector)};
  const NSUInteger end = call.methodSignature.numberOfArguments - (node.selector.ends_with(":name:") ? 1 : 0);
  for (NSUInteger i = 2; i < end; ++i)
    node.arguments += (i == 2 ? "" : ",") + argument_json(call, i, _program.get(), node);
  set_result(call, [self add:std::move(node)]);
}

// A node has one result, so the values and the indices are two.
- (NSArray<MPSGraphTensor*>*)topKWithSourceTensor:(MPSGraphTensor*)source
                                                k:(NSUInteger)k
                                             name:(NSString*)name {
  enter(_cmd);
  const auto part = [&](const char* selector) {
    Node node{.selector = selector};
    node.arguments = object_json(source, _program.get(), node) + ',' + std::to_string(k);
    return [self add:std::move(node)];
  };
  return @[ part("topKValues:k:"), part("topKIndices:k:") ];
}

- (MPSGraphExecutable*)compileWithDevice:(MPSGraphDevice*)device
                                   feeds:(MPSGraphTensorShapedTypeDictionary*)feeds
                           targetTensors:(NSArray<MPSGraphTensor*>*)targets
                        targetOperations:(NSArray<MPSGraphOperation*>*)operations
                   compilationDescriptor:(MPSGraphCompilationDescriptor*)descriptor {
  enter(_cmd);
  standin::add(descriptor && descriptor.optimizationLevel == MPSGraphOptimizationLevel0
                   ? "compiles_at_level_0"
                   : "compiles_at_level_1");
  MPSGraphExecutable* executable = [[MPSGraphExecutable alloc] initWithProgram:_program
                                                                         feeds:feeds
                                                                       targets:targets];
  if (MPSGraphCompilationCompletionHandler handler = descriptor.compilationCompletionHandler)
    handler(executable, executable ? nil : command_buffer_error());
  return executable;
}

// Private API, which callers find through respondsToSelector:.
- (void)dump {
  enter(_cmd);
  std::fputs(_program->text().c_str(), stderr);
}

- (NSString*)debugDescription {
  return @(_program->text().c_str());
}
@end
