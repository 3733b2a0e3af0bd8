package osdc

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
)

// asUser gives the test a home with this config file, if any, and only these variables.
func asUser(t *testing.T, file string, variables ...string) (path string) {
	home := t.TempDir()
	for _, pair := range append([]string{"HOME=" + home, "USERPROFILE=" + home, "AWS_REGION=", "AWS_DEFAULT_REGION=",
		"GPU_DEV_ENVIRONMENT=", "GPU_DEV_GITHUB_USER=", "GPUDEV_OSDC_TUNNEL_URL="}, variables...) {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	path = filepath.Join(home, ".config", "gpu-dev", "config.json")
	if file != "" {
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(file), 0o600))
	}
	return path
}

func TestTheRegionIsTheOneThatTheCLIWouldUse(t *testing.T) {
	const saved = `{"region": "us-east-2", "environment": "prod"}`
	for name, c := range map[string]struct {
		file, variables string
		config          Config
		want            string
	}{
		"nothing set":                {want: prodRegion},
		"staging without a region":   {file: `{"environment": "staging"}`, want: stagingRegion},
		"the file's region first":    {file: `{"environment": "staging", "region": "us-east-1"}`, want: spotRegion},
		"GPU_DEV_ENVIRONMENT":        {file: saved, variables: "GPU_DEV_ENVIRONMENT=test", want: stagingRegion},
		"a different AWS_REGION":     {file: saved, variables: "AWS_REGION=us-east-1 GPU_DEV_ENVIRONMENT=test", want: spotRegion},
		"the file's own AWS_REGION":  {file: saved, variables: "AWS_REGION=us-east-2 GPU_DEV_ENVIRONMENT=test", want: stagingRegion},
		"inside a pod":               {variables: "AWS_DEFAULT_REGION=us-east-1", want: spotRegion},
		"the program beats them all": {file: saved, variables: "AWS_REGION=us-west-2", config: Config{Environment: "prod-east1"}, want: spotRegion},
	} {
		t.Run(name, func(t *testing.T) {
			asUser(t, c.file, strings.Fields(c.variables)...)
			got, err := c.config.resolve()
			require.NoError(t, err)
			assert.Equal(t, c.want, got.home)
		})
	}
}

func TestTheFileIsReadAsPeopleSaveIt(t *testing.T) {
	const plain = `{"github_user": "octocat"}`
	for name, file := range map[string]string{
		"BOM and CRLF": "\ufeff{\r\n  \"github_user\": \"octocat\"\r\n}\r\n",
		"unknown keys": `{"theme": {"dark": true}, "github_user": " octocat ", "region": null}`,
		"UTF-16":       "\xff\xfe" + strings.Join(strings.Split(plain, ""), "\x00") + "\x00",
	} {
		t.Run(name, func(t *testing.T) {
			asUser(t, file, "GPU_DEV_GITHUB_USER=second")
			got, err := Config{}.resolve()
			require.NoError(t, err)
			assert.Equal(t, "octocat", got.githubUser)
		})
	}
}

func TestABrokenFileIsAnErrorThatNamesIt(t *testing.T) {
	for words, file := range map[string]string{
		"line 2":                       "{\n\"github_user\": \"octocat\",}",
		"not a JSON object":            "null",
		"github_user must be a string": `{"github_user": 7}`,
		"larger than 1 MiB":            "{" + strings.Repeat(" ", maxConfigFile) + "}",
		"exceeded max depth":           `{"a":` + strings.Repeat("[", 20000),
	} {
		t.Run(words, func(t *testing.T) {
			path := asUser(t, file)
			_, err := Configured()
			require.ErrorIs(t, err, errs.ErrInvalid)
			assert.ErrorContains(t, err, path)
			assert.ErrorContains(t, err, words)
			_, err = Config{}.resolve()
			assert.ErrorContains(t, err, path)
		})
	}
}

func TestOnlyAGitHubUserMakesItConfigured(t *testing.T) {
	for _, c := range []struct {
		file, variable string
		want           bool
	}{{"", "", false}, {`{"region": "us-east-2"}`, "", false}, {`{"github_user": "octocat"}`, "", true}, {"", "octocat", true}} {
		asUser(t, c.file, "GPU_DEV_GITHUB_USER="+c.variable)
		configured, err := Configured()
		require.NoError(t, err)
		assert.Equal(t, c.want, configured, c)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	asUser(t, "")
	for words, config := range map[string]Config{
		"OSDCConfig.Environment": {Environment: "production"},
		"no AWS region":          {Region: "example.com/x"},
		"no GitHub user name":    {GitHubUser: "a;b"},
		"TunnelURL":              {TunnelURL: "ssh.example.com"},
		`Prices gives "mi300x"`:  {Prices: map[string]float64{"mi300x": 1}},
		`Prices gives "h100"`:    {Prices: map[string]float64{"h100": math.NaN()}},
		"two prices":             {Prices: map[string]float64{"h100": 1, "H100-SXM": 2}},
	} {
		_, err := config.resolve()
		assert.ErrorIs(t, err, errs.ErrInvalid, words)
		assert.ErrorContains(t, err, words)
	}
}

func TestEachDomainHasItsOwnTunnel(t *testing.T) {
	assert.Equal(t, "wss://ssh.devservers.io/tunnel/lucky_ant.devservers.io", tunnelURL("", "lucky_ant.devservers.io"))
	assert.Equal(t, "wss://ssh.east1.devservers.io/tunnel/a.east1.devservers.io", tunnelURL("", "a.east1.devservers.io"))
	assert.Equal(t, "wss://ssh.test.devservers.io/tunnel/a.test.devservers.io", tunnelURL("", "a.test.devservers.io"))
}

func TestRequestsGoWhereTheirTypeIs(t *testing.T) {
	for _, c := range []struct {
		home         string
		want         provider.Want
		region, kind string
		count        int
	}{
		{prodRegion, provider.Want{}, prodRegion, "h100", 1},
		{prodRegion, provider.Want{GPU: "cpu"}, prodRegion, "cpu-x86", 0},
		{prodRegion, provider.Want{GPU: "cpu", Spot: true}, spotRegion, "cpu-spot", 0},
		{prodRegion, provider.Want{GPU: "cpu-spot"}, spotRegion, "cpu-spot", 0},
		{prodRegion, provider.Want{GPU: "cpu", Disk: "d", DiskLocation: spotRegion}, spotRegion, "cpu-x86", 0},
		{prodRegion, provider.Want{GPU: "H100-MIG-1g", GPUCount: 16}, prodRegion, "h100-mig-1g", 16},
		{stagingRegion, provider.Want{GPU: "T4-small", GPUCount: 1}, stagingRegion, "t4-small", 1},
	} {
		p, err := settings{home: c.home}.place(c.want)
		require.NoError(t, err, c)
		assert.Equal(t, []any{c.region, c.kind, c.count}, []any{p.region, p.kind.name, p.count})
	}
}

func TestWhatTheServerWouldFailOrIgnoreIsRefused(t *testing.T) {
	d := &driver{settings: settings{home: prodRegion}}
	for words, c := range map[string]struct {
		want provider.Want
		kind error
	}{
		"GPUCount is 3":          {provider.Want{GPU: "T4", GPUCount: 3}, errs.ErrInvalid},
		"a sandbox is one node":  {provider.Want{GPU: "H100-SXM", GPUCount: 16}, errors.ErrUnsupported},
		"only as a spot machine": {provider.Want{GPU: "B300"}, errors.ErrUnsupported},
		"no spot a10g":           {provider.Want{GPU: "A10G", Spot: true}, errors.ErrUnsupported},
		"no t4-small in":         {provider.Want{GPU: "T4-small"}, errors.ErrUnsupported},
		"no A100-80GB":           {provider.Want{GPU: "A100-80GB"}, errors.ErrUnsupported},
		"stages no ref":          {provider.Want{Ref: "pr/1", Disk: "d"}, errs.ErrInvalid},
		"give a branch":          {provider.Want{Ref: "a b"}, errs.ErrInvalid},
		"at most 240h":           {provider.Want{Duration: 241 * time.Hour}, errs.ErrInvalid},
		"share no disks":         {provider.Want{Spot: true, Disk: "d", DiskLocation: prodRegion}, errs.ErrInvalid},
	} {
		err := d.Check(c.want)
		assert.ErrorIs(t, err, c.kind, words)
		assert.ErrorContains(t, err, words)
	}
}

func TestPollingIsQuickForAMinuteAndThenSlower(t *testing.T) {
	poll := (&driver{pace: LivePace}).Traits().Poll
	assert.Less(t, poll(59*time.Second, false), 300*time.Millisecond)
	assert.GreaterOrEqual(t, poll(61*time.Second, false), time.Second)
	assert.Greater(t, poll(0, true), poll(time.Hour, false))
}
