package cloud_test

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest/user"
	"github.com/gpudev-go/gpudev/internal/provider/hotaisle/hotaisletest"
	"github.com/gpudev-go/gpudev/internal/provider/runpod/runpodtest"
	"github.com/gpudev-go/gpudev/internal/provider/vastai/vastaitest"
)

// account is a stand-in, the public way to it, and where its vendor keeps a key.
type account struct {
	server    *cloudtest.Server
	provider  gpudev.Provider
	variables []string
	files     map[string][]string // path: contents, with KEY for the key
	damaged   string
}

func eachAccount(t *testing.T, test func(t *testing.T, a account)) {
	runPod, vast, hotAisle := runpodtest.New(t), vastaitest.New(t), hotaisletest.New(t)
	t.Setenv("GPUDEV_RUNPOD_URL", runPod.URL+"/v2/")
	t.Setenv("GPUDEV_VASTAI_URL", vast.URL)
	t.Setenv("GPUDEV_HOTAISLE_URL", hotAisle.URL+"/api")
	for _, name := range []string{"XDG_CONFIG_HOME", "HOTAISLE_CONFIG_FILE", "HOTAISLE_TEAM_HANDLE"} {
		t.Setenv(name, "")
	}
	for _, a := range []account{
		{runPod.Server, gpudev.RunPod(gpudev.RunPodConfig{}), []string{"RUNPOD_API_KEY"}, map[string][]string{
			".runpod/config.toml": {"# mine\napiurl = 'x'\napikey = 'KEY'\n", "apiKey = \"KEY\" # new\n", "[default]\napi_key = \"KEY\"\n"},
		}, "apiKey = KEY\n"},
		{vast.Server, gpudev.VastAI(gpudev.VastAIConfig{}), []string{"VAST_API_KEY"}, map[string][]string{
			".config/vastai/vast_api_key": {"KEY", "KEY\n\n"}, ".vast_api_key": {"\"KEY\" \n"},
		}, "my key is KEY"},
		{hotAisle.Server, gpudev.HotAisle(gpudev.HotAisleConfig{NoWatchdog: true}), []string{"HOTAISLE_API_TOKEN", "HOTAISLE_API_KEY"}, map[string][]string{
			".hotaisle/config.json": {"{\n\"api_token\": \"Token KEY\",\n\"default_team\": \"research\"\n}\n", `{"api_token": "KEY"}`},
		}, `{"api_token": KEY}`},
	} {
		t.Run(provider.Handle(a.provider).Name(), func(t *testing.T) {
			newHome(t)
			for _, name := range a.variables {
				t.Setenv(name, "")
			}
			test(t, a)
		})
	}
}

func newHome(t *testing.T) string {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	return home
}

func (a account) save(t *testing.T, path string, data []byte) {
	path = filepath.Join(newHome(t), path)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, data, 0o600))
}

func (a account) login(t *testing.T) gpudev.ProviderDiagnosis {
	return user.New(t, a.server, provider.Handle(a.provider)).Diagnose(t.Context()).Providers[0]
}

func asSaved(text string) map[string][]byte {
	windows := "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")
	wide := func(order binary.ByteOrder) []byte {
		data, _ := binary.Append(nil, order, utf16.Encode([]rune(windows)))
		return data
	}
	return map[string][]byte{"plain": []byte(text), "Notepad": []byte(windows), "PowerShell": wide(binary.LittleEndian), "UTF-16BE": wide(binary.BigEndian)}
}

func TestKeyIsReadFromTheVendorsFileHoweverItWasSaved(t *testing.T) {
	eachAccount(t, func(t *testing.T, a account) {
		for path, contents := range a.files {
			for _, content := range contents {
				for editor, data := range asSaved(strings.ReplaceAll(content, "KEY", a.server.Key)) {
					a.save(t, path, data)
					login := a.login(t)
					assert.NoError(t, login.Err, "%q by %s", content, editor)
					assert.Contains(t, login.Identity, filepath.Base(path))
				}
			}
		}
	})
}

func TestKeyInAVariableComesBeforeTheFile(t *testing.T) {
	eachAccount(t, func(t *testing.T, a account) {
		for path, contents := range a.files {
			a.save(t, path, []byte(contents[0]))
		}
		for _, name := range a.variables {
			t.Setenv(name, " Bearer "+a.server.Key+"\r\n")
			login := a.login(t)
			assert.NoError(t, login.Err)
			assert.Contains(t, login.Identity, name)
			t.Setenv(name, "")
		}
	})
}

func TestMissingOrWrongKeyNamesItsVariable(t *testing.T) {
	eachAccount(t, func(t *testing.T, a account) {
		for _, key := range []string{"", "wrong-key", "wrong\nkey"} {
			t.Setenv(a.variables[0], key)
			err := user.New(t, a.server, provider.Handle(a.provider)).Refusal(gpudev.Spec{})
			assert.ErrorIs(t, err, gpudev.ErrAuth)
			assert.ErrorContains(t, err, a.variables[0])
			assert.NotContains(t, err.Error(), "wrong")
		}
	})
}

func TestDamagedOrHugeKeyFileIsNamedAndNotQuoted(t *testing.T) {
	eachAccount(t, func(t *testing.T, a account) {
		for path := range a.files {
			for _, content := range []string{strings.ReplaceAll(a.damaged, "KEY", a.server.Key), strings.Repeat("x", 2<<20)} {
				a.save(t, path, []byte(content))
				err := a.login(t).Err
				require.ErrorIs(t, err, gpudev.ErrAuth)
				assert.ErrorContains(t, err, filepath.Base(path))
				assert.NotContains(t, err.Error(), a.server.Key[:6])
			}
		}
	})
}
