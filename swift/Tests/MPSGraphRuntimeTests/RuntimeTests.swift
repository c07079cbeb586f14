import Foundation
import MPSGraphRuntime
import XCTest

#if canImport(CoreML)
  import CoreML
  import Metal
#endif

/// A graph of one vector, `x`, with the output `y`.
func graph(_ body: (Tensor) throws -> Tensor) throws -> Graph {
  let graph = try Graph()
  try graph.setOutputs(["y": body(graph.placeholder(["n"], .float32, name: "x"))])
  return graph
}

/// Checks the value where x is 1, 2, 3, 4, on every device.
func expect(_ expected: [Float], line: UInt = #line, _ body: (Tensor) throws -> Tensor) throws {
  for device in try Runtime.devices() {
    let executable = try graph { try body($0).astype(.float32) }.compile(device: device)
    XCTAssertEqual(try executable(TensorData([1, 2, 3, 4] as [Float]))[0].elements(), expected, device, line: line)
  }
}

func expectError(_ kind: GraphError.Kind, _ text: String, line: UInt = #line, _ body: () throws -> Any) {
  XCTAssertThrowsError(try body(), line: line) { error in
    XCTAssertEqual((error as? GraphError)?.kind, kind, line: line)
    XCTAssert("\(error)".contains(text) && !"\(error)".hasPrefix("mpsg_"), "\(error)", line: line)
  }
}

func temporaryURL(_ suffix: String) -> URL { .temporaryDirectory.appending(path: "\(UUID()).\(suffix)") }

final class GraphTests: XCTestCase {
  func testOperators() throws {
    try expect([1, -1, -3, -5]) { x in try 3 - x * 2 }
    try expect([-11.5, -5, -2.5, -1]) { x in try x / 2.0 + -(12 / x) }
    try expect([0, 0, 1, 1]) { x in try x .> 2 }
    try expect([0, 1, 1, 1]) { x in try 2 .<= x }
  }

  func testEachKindOfArgument() throws {
    try expect([2, 4, 8, 16]) { x in try .pow(2, x).round() }
    try expect([1, 2, 2.5, 2.5]) { x in try x.clip(high: 2.5) }
    try expect([4, 6]) { x in try x.reshape([-1, x.extent(axis: 0).floorDivide(2)]).sum(axes: [0]) }
    try expect([4, 3]) { x in try x.topK(2)[0] }
    try expect([30]) { x in try .einsum(equation: "i,i", operands: [x, x]) }
    try expect([9, 2, 3, 4]) { x in try (x .!= 1).where(x, 9) }
    try expect([3, 2]) { x in
      let filter = try x.graph.constant([1, 1] as [Float], shape: [1, 1, 2])
      return try x.expandDims([0, 1]).conv(filter, strides: [2], padding: [1], dilations: [3])
    }
  }

  func testControlFlow() throws {
    try expect([-1, -2, -3, -4]) { x in try x.graph.cond(x.any(), then: { [try -x] }, else: { [x] })[0] }
    try expect([8, 16, 24, 32]) { x in
      try x.graph.whileLoop([x], condition: { try $0[0].max() .< 20 }, body: { [try $0[0] * 2] })[0]
    }
    try expect([1, 2, 3, 4, 0, 1]) { x in
      try x.graph.forLoop(2, initial: [x]) { i, values in [try .concat([values[0], i.astype(.float32).reshape([1])])] }[0]
    }
  }

  func testAClosureKeepsItsOwnError() throws {
    struct Mine: Error {}
    try expect([1, 2, 3, 4]) { x in
      XCTAssertThrowsError(try x.graph.forLoop(2, initial: [x]) { _, _ in throw Mine() }) { XCTAssert($0 is Mine) }
      return x
    }
  }

  func testDescriptions() throws {
    XCTAssertEqual(
      DType.allCases.map(\.description).joined(separator: " "),
      "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64")
    XCTAssertEqual("\(try Graph().placeholder(["batch", 3, nil], .int8))", "int8[batch, 3, ?]")
    XCTAssertEqual("\(try TensorData([1.5, 2]))", "float64[2] on cpu")
  }

  func testFilesTextAndCalls() throws {
    let (doubling, file) = (try graph { try $0 * 2 }, temporaryURL("mpsg"))
    defer { try? FileManager.default.removeItem(at: file) }
    try doubling.save(to: file)
    try expect([4, 8, 12, 16]) { x in try Graph(contentsOf: file)(Graph(parsing: doubling.dump())([x]))[0] }
    XCTAssertEqual(try doubling.inputs().map(\.name) + doubling.outputs().map(\.name), ["x", "y"])
  }

  func testMistakesThrow() throws {
    let executable = try graph { $0 }.compile()
    expectError(.shape, "reshape") { try Graph().placeholder([3], .float32).reshape([2]) }
    expectError(.shape, "-2") { try Graph().placeholder([-2], .float32) }
    expectError(.usage, "different graphs") { try Graph().constant([1]) + Graph().constant([1]) }
    expectError(.usage, "must be a Tensor") { try Tensor.add(1, 2) }
    expectError(.usage, "file URL") { try Graph(contentsOf: URL(string: "about:blank")!) }
    expectError(.format, "line 1") { try Graph(parsing: "nonsense") }
    expectError(.dtype, "int64") { try executable(TensorData([1])) }
    expectError(.usage, "no input 'z'") { try executable.run(["z": TensorData([1])]) }
    expectError(.usage, "no output 'z'") { try executable.run([:], out: ["z": TensorData([1])]) }
    expectError(.dtype, "not int8") { try TensorData([1.5]).elements(as: Int8.self) }
    expectError(.shape, "3 elements") { try TensorData([1, 2, 3], shape: [2]) }
  }
}

final class MemoryTests: XCTestCase {
  func testViewsBorrowAndReleaseOnce() throws {
    let memory = UnsafeMutableBufferPointer<Float>.allocate(capacity: 4)
    defer { memory.deallocate() }
    _ = memory.initialize(fromContentsOf: [1, 2, 3, 4])
    let releases = DispatchSemaphore(value: 0)
    func wrap(_ shape: [Int]) throws -> TensorData {
      try TensorData(bytesNoCopy: UnsafeMutableRawBufferPointer(memory), dtype: .float32, shape: shape) {
        releases.signal()
      }
    }
    XCTAssertThrowsError(try wrap([5]))

    var view: TensorData? = try wrap([2, 2]).transposed([1, 0]).sliced(axis: 0, start: 1, count: 1)
    memory[3] = 9
    XCTAssertEqual(try view?.elements(as: Float.self), [2, 9])
    XCTAssertEqual(releases.wait(timeout: .now()), .timedOut)
    view = nil
    XCTAssertEqual([releases.wait(timeout: .now()), releases.wait(timeout: .now())], [.success, .timedOut])
  }

  func testARCFreesEverything() throws {
    func work() throws {
      let x = try TensorData([1, 2] as [Float])
      let executable = try graph { try $0 * 2 }.compile(device: "cpu", strict: true)
      try executable.run(["x": x], out: ["y": x])
      XCTAssertEqual(try executable(x)[0].elements(as: Float.self), [4, 8])
    }
    let before = try Runtime.statistics()
    try work()
    XCTAssertEqual(try Runtime.statistics(), before)
  }

  func testTasksShareAnExecutable() async throws {
    let executable = try graph { try $0 * 2 }.compile()
    try await withThrowingTaskGroup(of: Void.self) { group in
      for i in 1...200 {
        group.addTask {
          let results = try await executable.run(["x": TensorData([Float(i)])])
          XCTAssertEqual(try results["y"]?.elements(), [Float(2 * i)])
        }
      }
      try await group.waitForAll()
    }
    let wrong = await Task { try await executable.run(["x": TensorData([1])]) }.result
    expectError(.dtype, "int64") { try wrong.get() }
  }

  #if canImport(Metal)
    func testAMetalBufferIsShared() throws {
      let (whole, x) = (try TensorData(zeros: [4], dtype: .float32, device: "metal"), try TensorData([Float(5)]))
      let (buffer, offset) = try whole.metalBuffer()
      let last = try TensorData(buffer: buffer, dtype: .float32, shape: [1], offset: offset + 12)
      try graph { try $0 * 2 }.compile(device: "metal").run(["x": x], out: ["y": last])
      XCTAssertEqual(try whole.elements(as: Float.self), [0, 0, 0, 10])
    }
  #endif
}

final class CoreMLTests: XCTestCase {
  let options = CoreMLOptions(shapes: ["x": [[512]]])

  func shifting() throws -> Graph { try graph { x in try x + x.graph.constant((0..<512).map(Float.init)) } }

  func testThePackageHoldsTheProgram() throws {
    let package = temporaryURL("mlpackage")
    defer { try? FileManager.default.removeItem(at: package) }
    try shifting().saveCoreML(to: package, options: options)
    let program = try shifting().coreMLProgram(options: options)
    let folder = package.appending(path: "Data/com.apple.CoreML")
    XCTAssertEqual(try Data(contentsOf: folder.appending(path: "model.mlmodel")), program.specification)
    XCTAssertEqual(try Data(contentsOf: folder.appending(path: CoreMLProgram.weightsPath)), program.weights)
    XCTAssertNotNil(program.weights.range(of: (0..<512).map(Float.init).withUnsafeBytes { Data($0) }))
    expectError(.usage, "z") { try shifting().coreMLProgram(options: CoreMLOptions(shapes: ["z": [[1]]])) }
  }

  #if canImport(CoreML)
    func testCoreMLRunsIt() async throws {
      let fromMemory = try await shifting().coreMLProgram(options: options).load()
      let fromFolder = try MLModel(contentsOf: shifting().compileCoreML(options: options))
      try [fromMemory, fromFolder].forEach { model in
        let x = MLMultiArray(MLShapedArray<Float>(repeating: 1, shape: [512]))
        let y = try model.prediction(from: MLDictionaryFeatureProvider(dictionary: ["x": x])).featureValue(for: "y")
        XCTAssertEqual(y?.shapedArrayValue(of: Float.self)?.scalars, (1...512).map(Float.init))
      }
    }
  #endif
}
