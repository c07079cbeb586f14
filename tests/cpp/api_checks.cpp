// Checks the public C++ API on one device. Usage: api_checks DEVICE
#include <mpsgraph/mpsgraph.h>

#include <cstdio>

namespace mg = mpsgraph;

namespace {

using Floats = std::vector<float>;
using Kind = mg::Error::Kind;
constexpr mg::DType kFloat = mg::DType::Float32;

std::string device;
int failures = 0;

void report(bool passed, int line) {
  if (!passed) std::fprintf(stderr, "api_checks.cpp:%d failed\n", line);
  failures += !passed;
}

bool throws(Kind kind, const std::function<void()>& action) {
  try {
    action();
  } catch (const mg::Error& error) {
    return error.kind() == kind;
  }
  return false;
}

#define CHECK(...) report((__VA_ARGS__), __LINE__)
#define CHECK_THROWS(kind, ...) report(throws(Kind::kind, [&] { __VA_ARGS__; }), __LINE__)

mg::Executable doubler() {
  mg::Graph graph;
  graph.set_outputs({{"y", graph.placeholder({"n"}, kFloat, "x") * 2}});
  return mg::compile(graph, {.device = device});
}

void check_submitting() {
  const std::vector feeds{mg::TensorData::from_vector(Floats{1, 2}, {2})};
  const mg::PendingRun in_place = doubler().submit(feeds, feeds);
  CHECK(in_place.wait()[0].to_vector<float>() == Floats{2, 4});
  CHECK(doubler().submit(feeds).wait()[0].to_vector<float>() == Floats{4, 8});
  CHECK_THROWS(Usage, doubler().submit({}));
}

void check_views() {
  const mg::TensorData data = mg::TensorData::from_vector<float>({0, 1, 2, 3, 4, 5}, {2, 3}).to(device);
  CHECK(data.device() == device && data.strides() == mg::Ints{12, 4} && data.dtype() == kFloat);
  CHECK(data.transpose({1, 0}).reshape({-1}).to_vector<float>() == Floats{0, 3, 1, 4, 2, 5});
  CHECK(data.slice(-1, 2, 2, -2).to_vector<float>() == Floats{2, 0, 5, 3});
  CHECK(mg::TensorData::zeros({2}, mg::DType::Int64, device).to_vector<int64_t>() == mg::Ints{0, 0});
  CHECK_THROWS(Bounds, data.slice(0, 1, 2));
  CHECK_THROWS(Shape, data.reshape({4}));
  CHECK_THROWS(Shape, data.to("cpu").transpose({1, 0}).elements<float>());
  CHECK_THROWS(DType, data.to_vector<int32_t>());
  CHECK_THROWS(Shape, mg::TensorData::from_vector<float>({1}, {2}));
  CHECK_THROWS(OutOfMemory, mg::TensorData::empty({int64_t{1} << 55}, kFloat, device));
  CHECK_THROWS(Device, data.to("abacus"));
  CHECK_THROWS(Usage, mg::TensorData().shape());

  const Floats padded = {1, 2, -1, 3, 4};
  const mg::TensorData rows = mg::TensorData::wrap_bytes(padded.data(), 20, kFloat, {2, 2}, {12, 4});
  CHECK(rows.to_vector<float>() == Floats{1, 2, 3, 4});
  CHECK_THROWS(Bounds, mg::TensorData::wrap_bytes(padded.data(), 19, kFloat, {2, 2}, {12, 4}));
  CHECK_THROWS(Usage, mg::TensorData::wrap(padded.data(), {5}).mutable_elements<float>());
}

void check_owners() {
  auto owner = std::make_shared<float>(3);
  const std::weak_ptr<float> alive = owner;
  mg::TensorData view = mg::TensorData::wrap(owner.get(), {1}, owner).reshape({});
  owner.reset();
  CHECK(!alive.expired());
  view = {};
  CHECK(alive.expired());
}

void check_runs() {
  const mg::Executable twice = doubler();
  CHECK(twice.inputs()[0].name == "x" && twice.outputs()[0].shape == std::vector<mg::Dim>{"n"});
  Floats memory = {1, 2, 3};
  const mg::TensorData x = mg::TensorData::wrap(memory.data(), {3});
  CHECK_THROWS(Usage, twice.run({}));
  CHECK_THROWS(Usage, twice.run({{"x", x}, {"z", x}}));
  CHECK_THROWS(Usage, twice(x, x));
  CHECK_THROWS(Shape, twice(x.reshape({1, 3})));
  CHECK_THROWS(DType, twice(mg::TensorData::zeros({3}, mg::DType::Int32)));
  twice.warmup({{3}});
  CHECK(twice(x)[0].to_vector<float>() == Floats{2, 4, 6});
  twice.run({{"x", x}}, {{"y", x}});
  CHECK(memory == Floats{2, 4, 6});
  CHECK(twice.cache_info().misses == 1);

  mg::CommandBuffer commands(device);
  const mg::TensorData once = commands.encode(twice, {{"x", x}}).at("y");
  const mg::TensorData again = commands.encode(twice, {{"x", once}}).at("y");
  CHECK_THROWS(Usage, again.to_vector<float>());
  commands.commit();
  commands.wait();
  CHECK(again.to_vector<float>() == Floats{8, 16, 24});
}

void check_graphs() {
  mg::Graph graph;
  const mg::Tensor x = graph.placeholder({2}, kFloat);
  mg::Tensor inner;
  const auto add_counter = [&](const mg::Tensor& i, const mg::Tensors& values) {
    return mg::Tensors{inner = values[0] + i};
  };
  const mg::Tensor counted = mg::for_loop(graph.full({}, 4), add_counter, {x})[0];
  const mg::Tensor grown =
      mg::while_loop([](const mg::Tensors& values) { return mg::less(mg::sum(values[0]), 20); },
                     [](const mg::Tensors& values) { return mg::Tensors{values[0] * 2}; }, {x})[0];
  const mg::Tensor chosen = mg::cond(
      mg::greater(mg::sum(x), 0), [&] { return mg::Tensors{-x}; }, [&] { return mg::Tensors{x}; })[0];
  graph.set_outputs({{"all", mg::concat({counted, grown, chosen})}});
  CHECK_THROWS(Usage, inner + 1);
  CHECK_THROWS(Usage, x + mg::Graph().placeholder({2}, kFloat));
  CHECK_THROWS(Usage, mg::add(1, 2));
  CHECK_THROWS(Usage, mg::exp({}));
  CHECK_THROWS(Shape, x + graph.full({3}, 1.0));
  CHECK_THROWS(Shape, mg::cond(
                          graph.full({}, true), [&] { return mg::Tensors{mg::reshape(x, {3})}; },
                          [&] { return mg::Tensors{x}; }));
  CHECK_THROWS(Format, mg::load("no such file.mpsg"));

  mg::Graph outer;
  outer.set_outputs({{"y", mg::parse(graph.dump())({outer.arange(1, 3, 1, kFloat)})[0]}});
  CHECK(mg::compile(outer, {.device = device})()[0].to_vector<float>() == Floats{7, 8, 8, 16, -1, -2});
}

}  // namespace

int main(int /*argc*/, char** argv) {
  device = argv[1];
  for (const auto check : {check_views, check_owners, check_runs, check_submitting, check_graphs}) check();
  CHECK(mg::stats().bytes_allocated == 0);
  return failures == 0 ? 0 : 1;
}
