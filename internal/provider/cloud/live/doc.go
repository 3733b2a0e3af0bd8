// Package live runs the conformance suite on a real account, when asked to. It spends money:
//
//	GPUDEV_TEST_LIVE_CLOUD=vastai GPUDEV_TEST_LIVE_MAX_SPEND=5 go test -timeout 3h -v ./internal/provider/cloud/live/
//
// The limit, in dollars, is shared among 25 sandboxes, and each share must pay for 15 minutes. It leaves out the pods
// that copy a RunPod disk. GPUDEV_TEST_LIVE_GPU chooses the GPU. Hot Aisle is run with KeyOnMachine.
//
// The other tests use stand-ins, which need Linux with user namespaces. If GPUDEV_TEST_API_SPECS names a folder with
// runpod-v2.openapi.json, vastai.openapi.json and hotaisle.swagger.json, they check each request against those.
package live
