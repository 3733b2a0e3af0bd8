// Package hotaisle rents Hot Aisle's virtual machines, which have AMD MI300X cards.
//
// Hot Aisle has neither an expiry nor a key that is limited to one VM, and a VM that is powered off (status "stopped")
// bills in full. With KeyOnMachine, each VM gets a new key with only the operator role in its team, and tries it before it
// counts as ready. The key is revoked at the release, or by Reap if the VM deleted itself. The watchdog starts at a login,
// so until the first one, and after a reboot, only a client can end the VM. For that reason Detach cannot go with NoWait.
//
// The API gives no host key and takes no secret for the VM, so the first key that is seen is pinned without proof.
//
// A VM can be labelled only after the reply to the create call. If that is lost, or the program is killed in the 5 seconds
// that it takes, a new VM without a description may be a teammate's, so it is reported and never deleted.
//
// The home folder is /home/hotaisle. The image rocm-pytorch installs PyTorch's ROCm wheels into ~/.venv-rocm, first on the
// path, which takes some billed minutes. The CLI's file is ~/.hotaisle/config.json, or $HOTAISLE_CONFIG_FILE.
package hotaisle
