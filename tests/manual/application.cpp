// What the manual's C++ supposes its application to have. The test puts the example in the two files below.
#include <cstdint>
#include <vector>

#include <opencv2/imgproc.hpp>
#include <vart/runner.hpp>

#include "includes.inc"

struct IdleRunner : vart::Runner {
  using Buffers = std::vector<vart::TensorBuffer*>;
  std::pair<uint32_t, int> execute_async(const Buffers&, const Buffers&) override { return {0, 0}; }
  int wait(int, int) override { return 0; }
  std::vector<const xir::Tensor*> get_input_tensors() override { return {}; }
  std::vector<const xir::Tensor*> get_output_tensors() override { return {}; }
};

static int8_t input[1 << 20], first_output[1 << 20], second_output[1 << 20];

int main() {
  cv::Mat frame(48, 64, CV_8UC3, cv::Scalar::all(99)), resized;
  IdleRunner idle, *runner = &idle;
  IdleRunner::Buffers input_buffers, output_buffers;
#include "statements.inc"
  return input[0] == 0;
}
