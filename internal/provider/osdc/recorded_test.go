package osdc

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/feature/dynamodb/attributevalue"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
)

// recorded reads a file of testdata/recorded, which the real server's handlers wrote. Keys are "section/table".
func recorded(t *testing.T, name string) map[string][]row {
	data, err := os.ReadFile(filepath.Join("testdata", "recorded", name+".json"))
	require.NoError(t, err)
	var sections map[string]json.RawMessage
	require.NoError(t, json.Unmarshal(data, &sections))
	rows := map[string][]row{}
	for section, content := range sections {
		if !strings.HasPrefix(section, "items") {
			continue
		}
		var tables map[string][]json.RawMessage
		require.NoError(t, json.Unmarshal(content, &tables), section)
		for table, items := range tables {
			for _, raw := range items {
				decoded, err := attributevalue.UnmarshalMapJSON(raw)
				require.NoError(t, err)
				rows[section+"/"+table] = append(rows[section+"/"+table], decoded)
			}
		}
	}
	return rows
}

func recordedItem(t *testing.T, name string) item {
	return item{recorded(t, name)["items/reservations"][0], prodRegion}
}

func TestEveryRecordedItemDecodes(t *testing.T) {
	files, _ := filepath.Glob("testdata/recorded/*.json")
	require.Len(t, files, 42)
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			for key, rows := range recorded(t, strings.TrimSuffix(filepath.Base(file), ".json")) {
				for _, found := range rows {
					switch filepath.Base(key) {
					case "reservations":
						requireSensible(t, item{found, prodRegion})
					case "disks":
						disk := (&region{}).describeDisk(found, item{})
						assert.NotEmpty(t, disk.Name)
						assert.Equal(t, 1024, disk.SizeGB)
						assert.Equal(t, 2026, disk.CreatedAt.Year())
					case "operations":
						assert.Equal(t, found.text("status") == "failed", found.text("error") != "")
					case "gpu-availability":
						kind, known := typeNamed(found.text("gpu_type"))
						assert.True(t, known)
						assert.Equal(t, found.count("gpus_per_instance"), kind.perNode)
					default:
						t.Errorf("no check for %s", key)
					}
				}
			}
		})
	}
}

func requireSensible(t *testing.T, it item) {
	m := it.machine()
	assert.Len(t, m.ID, idLength)
	assert.EqualValues(t, it.text("status"), m.Status)
	assert.Equal(t, m.Status.Ended(), !m.EndedAt.IsZero())
	assert.Equal(t, m.User != "", !m.CreatedAt.IsZero())
	assert.Equal(t, m.Jupyter && it.launched(), m.JupyterURL != "")
	if m.Status == provider.Failed {
		assert.NotContains(t, m.Cause.Error(), "gave no reason")
	}
	if m.Status == provider.Active {
		_, known := typeNamed(m.GPU)
		assert.True(t, known, m.GPU)
		assert.NotEmpty(t, m.Instance)
		assert.NotEmpty(t, m.Host)
		assert.InDelta(t, it.number("duration_hours"), m.ExpiresAt.Sub(m.StartedAt).Hours(), 0.001)
	}
	for _, step := range it.history() {
		assert.False(t, step.Time.IsZero() || step.Message == "")
	}
}

func TestAnActiveItemGivesEveryFieldOfThePythonSDK(t *testing.T) {
	at := func(text string) time.Time { return row{"": str("2026-12-25T" + text)}.time("") }
	assert.Equal(t, provider.Machine{
		ID: "084960a2-0e9b-476e-8630-5aabff3b267d", Status: provider.Active, Name: "My Job.1", Location: prodRegion, GPU: "T4", GPUCount: 1,
		CreatedAt: at("05:16:43.776962"), StartedAt: at("05:16:45.023552"), ExpiresAt: at("07:16:45.023552"),
		SSHCommand: "ssh -o ProxyCommand='gpu-dev-ssh-proxy %h %p' -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null dev@my-job-1.devservers.io",
		Instance:   "gpu-dev-084960a2", Host: "my-job-1.devservers.io", NodeIP: "127.0.0.1", InstanceType: "g4dn.12xlarge", User: "alice",
	}, recordedItem(t, "reserve").machine())
	assert.Equal(t, time.Date(2026, 12, 25, 5, 16, 43, 776962000, time.UTC), at("05:16:43.776962"))
	assert.Equal(t, "cpu", recordedItem(t, "reserve_cpu").machine().GPU)
	assert.True(t, recordedItem(t, "reserve_multinode").machine().Multinode)
	assert.True(t, recordedItem(t, "race_cancel_while_preparing").revived())
}

func TestAnEndHasTheServersOwnReasonWhereverItIsKept(t *testing.T) {
	for name, want := range map[string]struct {
		kind  error
		words string
	}{
		"reserve_invalid":     {errs.ErrInvalid, "Invalid GPU count: 3"},
		"reserve_no_keys":     {errs.ErrAuth, "GitHub user 'ghost'"},
		"reserve_old_version": {errs.ErrFailed, "Minimum required version is 0.7.0"},
		"reserve_disk_in_use": {errs.ErrDiskInUse, "still in use after waiting 120s"},
		"spot_reclaimed":      {errs.ErrPreempted, "reclaimed by AWS (T4)"},
		"pod_evicted":         {errs.ErrFailed, "Evicted"},
	} {
		cause := recordedItem(t, name).cause()
		assert.ErrorIs(t, cause, want.kind, name)
		assert.ErrorContains(t, cause, want.words, name)
	}
	assert.ErrorIs(t, item{recordedItem(t, "pod_evicted").row, spotRegion}.cause(), errs.ErrPreempted)
	assert.NoError(t, recordedItem(t, "expired").cause())
}

func TestQueueFiguresAreReadAsNumbersOrText(t *testing.T) {
	queued := recorded(t, "reserve_queued")
	for _, section := range []string{"items_when_queued", "items_after_sweep"} {
		m := item{row: queued[section+"/reservations"][0]}.machine()
		assert.Equal(t, 1, m.QueuePosition, section)
		assert.Less(t, m.EstimatedWait, 24*time.Hour, section)
		assert.Zero(t, m.ExpiresAt, "provisional")
	}
	assert.Zero(t, recordedItem(t, "reserve_queued").machine().QueuePosition, "left behind once active")
	assert.Zero(t, recordedItem(t, "reserve_spot_queued").machine().EstimatedWait)
}

func TestASpotPriceOfZeroIsUnknownAndANodesPriceIsShared(t *testing.T) {
	stock := recorded(t, "availability")["items/gpu-availability"][0]
	t4, _ := typeNamed("t4")
	offer := (&driver{}).offer(placement{spotRegion, t4, 2}, stock)
	assert.Equal(t, provider.Offer{Key: "t4", GPU: "T4", GPUCount: 2, Location: spotRegion, Spot: true, Available: 6, Total: 8, Largest: 4}, offer)

	stock.nested("spot_info")["spot_price"] = str("1.5")
	assert.Equal(t, money.FromDollars(0.75), (&driver{}).offer(placement{spotRegion, t4, 2}, stock).Rate.Hourly)
}

func TestAnyNameComesBackAndMakesAUniqueHostName(t *testing.T) {
	const id = "084960a2-0e9b-476e-8630-5aabff3b267d"
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.StringN(1, 100, -1).Draw(t, "name")
		stored := storedName(name, id)
		require.Equal(t, name, givenName(stored, id))
		require.Contains(t, stored[:min(len(stored), 63)], id[:8])
		require.Regexp(t, `^[[:ascii:]]+$`, stored)
	})
}
