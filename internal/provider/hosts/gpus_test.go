package hosts_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/gpudevtest"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

func free(t *testing.T, client *gpudev.Client) (count int) {
	t.Helper()
	offers, err := client.Availability(t.Context())
	require.NoError(t, err)
	for _, offer := range offers {
		if offer.GPU != "cpu" {
			count += offer.Available
		}
	}
	return count
}

func TestClientsUsersAndAliasesNeverGetTheSameGPU(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]sshd.Config{"plain": {}, "hidepid": {HidePIDs: true}} {
		t.Run(name, func(t *testing.T) {
			h := startHost(t, 4, config)
			both := newClient(t, h.alias, h.addAlias(h.Addr, h.User))
			require.Equal(t, 4, free(t, both))
			colleague := newClient(t, h.addAlias(h.Addr, h.OtherUser))
			given, err := wait.Gather([]*gpudev.Client{both, both, colleague, colleague}, func(client *gpudev.Client) ([]*gpudev.Sandbox, error) {
				sb, err := client.Reserve(t.Context(), gpudev.Spec{})
				return []*gpudev.Sandbox{sb}, err
			})
			require.NoError(t, err)
			var gpus []string
			for _, sb := range given {
				gpus = append(gpus, gpusOf(t, sb))
			}
			require.ElementsMatch(t, h.gpus, gpus)

			fifth := queue(t, both, gpudev.Spec{})
			require.NoError(t, given[3].Cancel())
			assert.Equal(t, gpus[3], gpusOf(t, fifth))
		})
	}
}

func TestClaimsSurviveACleanerAndStrayNamesAreOnlyNames(t *testing.T) {
	t.Parallel()
	h := startHost(t, 2, sshd.Config{})
	client := newClient(t, h.alias)
	reserve(t, client, gpudev.Spec{})
	claims, _ := filepath.Glob(filepath.Join(h.Tmp, "gpudev-claim.*"))
	require.Len(t, claims, 1)
	parts := strings.Split(filepath.Base(claims[0]), ".")
	prefix, keeper := filepath.Join(h.Tmp, "gpudev-claim."+parts[1]), parts[3]

	h.run("kill -STOP " + keeper + "; rmdir /tmp/gpudev-claim.*; mkdir kept")
	defer h.run("kill -CONT " + keeper)
	require.NoError(t, os.Mkdir(prefix+".1.1.hold.$(mkdir ran) x", 0o755))
	// The keeper's pid, as another process had it.
	require.NoError(t, os.Symlink(filepath.Join(h.Home, "kept"), prefix+".1."+keeper+".hold."+h.gpus[1]))
	assert.Equal(t, 1, free(t, client))
	assert.Equal(t, h.gpus[1], gpusOf(t, reserve(t, client, gpudev.Spec{})))
	assert.DirExists(t, filepath.Join(h.Home, "kept"))
	assert.Empty(t, h.run("find . -name ran"))
}

func TestAGPUThatSomeoneUsesIsNotFree(t *testing.T) {
	t.Parallel()
	h := startHost(t, 5, sshd.Config{})
	const card = "|NVIDIA GeForce RTX 4090"
	h.setCards("400|24564|Disabled"+card, "9000|24564|Disabled"+card, "20000|24564|Enabled"+card, "3000|24564|Enabled"+card, "[N/A]|[N/A]|[N/A]"+card)
	desktop := h.gpus[3] + ", /usr/libexec/gnome-remote-desktop-daemon\n"
	h.tellSMI("apps", h.gpus[0]+", /usr/bin/python3\n"+desktop)
	client := newClient(t, h.alias)
	require.Equal(t, 2, free(t, client))
	assert.Equal(t, h.gpus[3]+","+h.gpus[4], gpusOf(t, reserve(t, client, gpudev.Spec{GPU: "4090", GPUCount: 2})))

	next := queue(t, client, gpudev.Spec{})
	h.tellSMI("apps", desktop)
	assert.Equal(t, h.gpus[0], gpusOf(t, next))
}

func TestACardInMIGModeOrInErrorIsNotGiven(t *testing.T) {
	t.Parallel()
	h := startHost(t, 3, sshd.Config{})
	h.setCards("1|81559|Disabled|"+h100, "[Unknown Error]|[Unknown Error]|Disabled|"+h100, "1|81559|Disabled|"+h100)
	h.tellSMI("mig", h.gpus[0]+", Enabled\n"+h.gpus[1]+", [N/A]\n"+h.gpus[2]+", Disabled\n")
	client := newClient(t, h.alias)
	assert.Equal(t, 1, free(t, client))
	assert.Equal(t, h.gpus[2], gpusOf(t, reserve(t, client, gpudev.Spec{GPU: "cheapest"})))

	h.setCards("1|81559|Disabled|" + h100)
	for _, gpu := range []string{"", "cheapest", "h100"} {
		_, err := client.Reserve(t.Context(), gpudev.Spec{GPU: gpu, NoWait: true})
		require.ErrorIs(t, err, gpudev.ErrNoCapacity, gpu)
		require.ErrorContains(t, err, "1 in MIG mode")
	}
}

func TestAFailingNvidiaSMIIsAnErrorAndTheCPUStillWorks(t *testing.T) {
	t.Parallel()
	h := startHost(t, 1, sshd.Config{})
	h.tellSMI("broken", "")
	client := newClient(t, h.alias)
	_, err := client.Reserve(t.Context(), gpudev.Spec{})
	require.ErrorContains(t, err, h.alias+": nvidia-smi failed with status 18: Failed to initialize NVML")
	assert.Equal(t, "[]", output(t, reserve(t, client, gpudev.Spec{GPU: "cpu"}), `echo "[${CUDA_VISIBLE_DEVICES-unset}]"`))
}

func TestACardOutsideTheCatalogueKeepsItsName(t *testing.T) {
	t.Parallel()
	h := startHost(t, 2, sshd.Config{})
	h.setCards("1|11264|Disabled|NVIDIA GeForce GTX 1080 Ti", "1|11264|Disabled|NVIDIA GeForce GTX 1080 Ti")
	client := newClient(t, h.alias)
	for _, gpu := range []string{"", "cheapest"} {
		assert.Equal(t, "GeForce-GTX-1080-Ti", reserve(t, client, gpudev.Spec{GPU: gpu}).Info().GPU)
	}
	_, err := client.Reserve(t.Context(), gpudev.Spec{GPU: "h100"})
	require.ErrorIs(t, err, gpudev.ErrNoCapacity)
	require.ErrorContains(t, err, h.alias+" has 2× GeForce-GTX-1080-Ti")
}

func TestCheapestFillsTheHostsAndThenRents(t *testing.T) {
	t.Parallel()
	first, second := startHost(t, 1, sshd.Config{}), startHost(t, 1, sshd.Config{})
	client := clientWith(t, gpudev.HostsConfig{Targets: []string{first.alias, second.alias}}, gpudevtest.New(t).Provider())
	places, err := wait.Gather([]int{1, 2, 3}, func(int) ([]string, error) {
		sb, err := client.Reserve(t.Context(), gpudev.Spec{GPU: "cheapest"})
		if err != nil {
			return nil, err
		}
		if info := sb.Info(); info.HourlyPrice == 0 {
			return []string{info.Location}, nil
		}
		return []string{"rented"}, nil
	})
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{first.alias, second.alias, "rented"}, places)

	own, err := client.List(t.Context())
	require.NoError(t, err)
	for _, sb := range own {
		if sb.Info().Provider == "hosts" {
			require.NoError(t, sb.Cancel())
			assert.Equal(t, "hosts", reserve(t, client, gpudev.Spec{GPU: "cheapest"}).Info().Provider, "a GPU is free once Cancel returns")
		}
	}
}

func TestTheVariableChoosesHostsAndNamesThem(t *testing.T) {
	h := startHost(t, 1, sshd.Config{})
	t.Setenv("GPUDEV_HOSTS", h.alias)
	t.Setenv("GPUDEV_HOSTS_DIR", "~/my $(folder)'s")
	client, err := gpudev.New(gpudev.Config{StateDir: t.TempDir(), NoAttendant: true})
	require.NoError(t, err)
	defer func() { require.NoError(t, client.Close()) }()
	for _, gpu := range []string{"", "hosts/h100"} {
		sb := reserve(t, client, gpudev.Spec{GPU: gpu})
		assert.Equal(t, "hosts", sb.Info().Provider)
		assert.Contains(t, output(t, sb, "pwd"), h.Home+"/my $(folder)'s/")
		require.NoError(t, sb.Cancel())
	}
}

func TestBadSettingsAndRequestsAreRefused(t *testing.T) {
	t.Parallel()
	for field, config := range map[string]gpudev.HostsConfig{
		"SSH target": {Targets: []string{"a b"}}, "HostsConfig.Dir": {Dir: "~"}, "HostsConfig.HourlyPrice": {HourlyPrice: -1},
		"HostsConfig.Prices": {Prices: map[string]gpudev.USD{"h10": 1}}, "HostsConfig.Timeout": {Timeout: -time.Second},
	} {
		_, err := gpudev.New(gpudev.Config{Providers: []gpudev.Provider{gpudev.Hosts(config)}, StateDir: t.TempDir()})
		require.ErrorIs(t, err, gpudev.ErrInvalid)
		require.ErrorContains(t, err, field)
	}
	_, err := newClient(t).Reserve(t.Context(), gpudev.Spec{})
	require.ErrorContains(t, err, "GPUDEV_HOSTS")

	h := startHost(t, 0, sshd.Config{})
	_, err = newClient(t, h.alias).Reserve(t.Context(), gpudev.Spec{Image: "python:3.12"})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	stranger := h.addAlias(h.Addr, "stranger")
	_, err = newClient(t, stranger).Reserve(t.Context(), gpudev.Spec{})
	require.ErrorIs(t, err, gpudev.ErrAuth)
	require.ErrorContains(t, err, stranger)
	unknown := h.addAlias(h.Addr, h.User)
	replaceFile(t, filepath.Join(os.Getenv("HOME"), ".ssh", unknown+".known"), "")
	_, err = newClient(t, unknown).Reserve(t.Context(), gpudev.Spec{})
	require.ErrorContains(t, err, unknown+": host key not accepted")
}
