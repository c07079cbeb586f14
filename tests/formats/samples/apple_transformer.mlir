module {
  func.func @main(%arg0: tensor<5x4xf32>, %arg1: tensor<2x1xsi32>, %arg2: tensor<3x2xf32>) {
    %axis = "mps.constant"() <{value = dense<1> : tensor<1xsi32>}> : () -> tensor<1xsi32>
    %scale = "mps.constant"() <{value = dense<2.0> : tensor<4xf32>}> : () -> tensor<4xf32>
    %ones = "mps.constant"() <{value = dense<1> : tensor<2xsi32>}> : () -> tensor<2xsi32>
    %twos = "mps.constant"() <{value = dense<2> : tensor<2xsi32>}> : () -> tensor<2xsi32>
    %0 = "mps.gather_nd"(%arg0, %arg1) <{batch_dims = 0 : ui32}> : (tensor<5x4xf32>, tensor<2x1xsi32>) -> tensor<2x4xf32>
    %1 = "mps.layer_norm"(%0, %axis, %scale, %scale) <{epsilon = 1.0e-02 : f32}> : (tensor<2x4xf32>, tensor<1xsi32>, tensor<4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
    %2:2 = "mps.split"(%1, %axis, %twos) : (tensor<2x4xf32>, tensor<1xsi32>, tensor<2xsi32>) -> (tensor<2x2xf32>, tensor<2x2xf32>)
    %3 = "mps.strided_slice_update"(%arg2, %2#0, %ones, %twos, %ones) <{begin_mask = 2 : ui32, end_mask = 3 : ui32}> : (tensor<3x2xf32>, tensor<2x2xf32>, tensor<2xsi32>, tensor<2xsi32>, tensor<2xsi32>) -> tensor<3x2xf32>
    %4 = "mps.scatter_nd"(%3, %2#1, %arg1) <{mode = #mps.scatter_mode<add>}> : (tensor<3x2xf32>, tensor<2x2xf32>, tensor<2x1xsi32>) -> tensor<3x2xf32>
    %5 = "mps.strided_slice"(%4, %ones, %twos, %ones) <{begin_mask = 1 : ui32, end_mask = 1 : ui32, shrink_axis_mask = 2 : ui32}> : (tensor<3x2xf32>, tensor<2xsi32>, tensor<2xsi32>, tensor<2xsi32>) -> tensor<3xf32>
    return %5 : tensor<3xf32>
  }
}
