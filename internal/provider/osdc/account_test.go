package osdc_test

import (
	"crypto/sha1"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/osdc/osdctest"
	"github.com/gpudev-go/gpudev/internal/testkit"
)

// asCLIUser sets the process up as the CLI's user has it, with no provider named.
func asCLIUser(t *testing.T) *rig {
	r := &rig{Server: osdctest.Start(t, noSSH), t: t, stateDir: t.TempDir()}
	r.Setenv()
	t.Setenv("GPUDEV_PROVIDER", "")
	r.open()
	return r
}

func (r *rig) open() {
	client, err := gpudev.New(gpudev.Config{StateDir: r.stateDir, NoAttendant: true})
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = client.Close() })
	r.client = client
}

func (r *rig) writeHome(name, content string) {
	path := filepath.Join(r.Home, name)
	require.NoError(r.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(r.t, os.WriteFile(path, []byte(content), 0o600))
}

func (r *rig) writeKeys(profile, accessKey string) {
	r.writeHome(".aws/credentials", "["+profile+"]\naws_access_key_id = "+accessKey+"\naws_secret_access_key = "+osdctest.SecretKey+"\n")
}

func (r *rig) identity() string {
	r.open()
	found := r.client.Diagnose(r.t.Context()).Providers[0]
	require.NoError(r.t, found.Err)
	return found.Identity
}

func TestAUserOfTheCLINeedsNoSetUp(t *testing.T) {
	if testkit.RanApart(t) {
		return
	}
	r := asCLIUser(t)
	assert.Empty(t, r.Calls(""), "New touches no network")
	t.Setenv("AWS_MAX_ATTEMPTS", "5")
	r.fail("reserve", 1, osdctest.LoseReply)
	sb := r.request(gpudev.Spec{GPU: "h200"}, "active")
	assert.Equal(t, osdctest.User, r.Item(sb.ID()).Text("user_id"))
	assert.Len(t, r.Calls("reserve"), 1)
	require.NoError(t, sb.Cancel())
}

func TestABrokenConfigFileNeverFallsBackToLocal(t *testing.T) {
	r := asCLIUser(t)
	r.writeHome(".config/gpu-dev/config.json", `{"github_user": "octocat",`)
	_, err := gpudev.New(gpudev.Config{StateDir: r.stateDir})
	assert.ErrorContains(t, err, "config.json")
}

func TestTheProfileComesFirstAndNoIdentityIsRemembered(t *testing.T) {
	r := asCLIUser(t)
	t.Setenv("AWS_ACCESS_KEY_ID", "AKID.from-env")
	t.Setenv("AWS_SECRET_ACCESS_KEY", osdctest.SecretKey)
	r.writeKeys("gpu-dev", "AKID.from-profile")
	assert.Contains(t, r.identity(), "from-profile in")

	r.writeKeys("other", "AKID.other")
	r.writeHome(".aws/config", "[profile gpu-dev]\nregion = us-east-2\n")
	assert.Contains(t, r.identity(), "from-env in")
}

func TestKeysThatExpireInMidRunAreReadAgain(t *testing.T) {
	if testkit.RanApart(t) {
		return
	}
	r := asCLIUser(t)
	sb := r.request(gpudev.Spec{GPU: "h200"}, "active")
	r.ExpireKey(osdctest.AccessKey)
	_, err := sb.Refresh(t.Context())
	require.ErrorIs(t, err, gpudev.ErrAuth)
	assert.ErrorContains(t, err, "aws sso login --profile gpu-dev")

	r.writeKeys("gpu-dev", "RENEWED")
	require.NoError(t, sb.Cancel())
	r.requireNothingLeft()
}

func TestAnSSOLoginIsUsedAndOneThatHasExpiredSaysSo(t *testing.T) {
	r := asCLIUser(t)
	const portal = "https://sso.example.com/start"
	r.writeHome(".aws/credentials", "")
	r.writeHome(".aws/config", "[profile gpu-dev]\nsso_start_url = "+portal+"\nsso_region = us-east-2\nsso_account_id = 123456789012\nsso_role_name = Developer\n")
	login := func(left time.Duration) {
		r.writeHome(fmt.Sprintf(".aws/sso/cache/%x.json", sha1.Sum([]byte(portal))),
			`{"accessToken": "AKID.by-sso", "expiresAt": "`+time.Now().Add(left).UTC().Format(time.RFC3339)+`"}`)
	}
	login(-time.Hour)
	_, err := r.client.List(t.Context())
	require.ErrorIs(t, err, gpudev.ErrAuth)
	assert.ErrorContains(t, err, "aws sso login")

	login(time.Hour)
	_, err = r.client.List(t.Context())
	require.NoError(t, err)
	assert.Contains(t, r.identity(), "by-sso in")
}

func TestAnotherIdentityLeavesTheJournalsReservationsAlone(t *testing.T) {
	r := asCLIUser(t)
	sb := r.request(gpudev.Spec{GPU: "h200", Detach: true}, "active")
	require.NoError(t, r.client.Close())
	r.writeKeys("gpu-dev", "AKID.somebody-else")
	r.open()
	_, err := r.client.Get(t.Context(), sb.ID())
	assert.ErrorContains(t, err, "it belongs to "+osdctest.User)
}
