//go:build linux || darwin

package local

import (
	"os"
	"strings"
)

// toolkitVariables tell programs and compilers where CUDA or ROCm is, and which cards to use it for.
// They are listed by name, since a pattern could let a secret through.
var toolkitVariables = []string{
	"LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH",
	"CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDA_TOOLKIT_ROOT_DIR", "CUDAToolkit_ROOT", "CUDACXX", "CUDAHOSTCXX", "NVCC_CCBIN",
	"CUDNN_HOME", "CUDNN_PATH", "CUDNN_ROOT", "NCCL_HOME", "NCCL_ROOT", "TORCH_CUDA_ARCH_LIST", "TRITON_LIBCUDA_PATH", "TRITON_PTXAS_PATH", "XLA_FLAGS",
	"ROCM_HOME", "ROCM_PATH", "HIP_PATH", "HIP_PLATFORM", "HSA_OVERRIDE_GFX_VERSION", "PYTORCH_ROCM_ARCH", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
}

// toolkit holds those that the caller has set, each split at its colons.
type toolkit map[string][]string

func readToolkit() toolkit {
	found := toolkit{}
	for _, name := range toolkitVariables {
		if value, set := os.LookupEnv(name); set {
			found[name] = strings.Split(value, ":")
		}
	}
	return found
}

func (t toolkit) parts() (all []string) {
	for _, parts := range t {
		all = append(all, parts...)
	}
	return all
}

func (t toolkit) variables(inside view) (env []string) {
	for name, parts := range t {
		env = append(env, name+"="+strings.Join(inside.each(parts), ":"))
	}
	return env
}
