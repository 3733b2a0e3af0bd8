//go:build unix

package sshtarget

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit"
)

// reading is the settings that are compared, as `ssh -G` prints them.
type reading map[string]string

// defaults has the compared keywords, and what ssh prints for each when it is not set.
var defaults = reading{
	"user": "", "hostname": "", "port": "", "hostkeyalias": "", "proxyjump": "", "proxycommand": "", "identityagent": "",
	"identityfile": "", "certificatefile": "", "userknownhostsfile": "", "globalknownhostsfile": "", "identitiesonly": "no",
	"stricthostkeychecking": "ask", "connecttimeout": "none", "addressfamily": "any", "hashknownhosts": "no",
}

func ourReading(t *testing.T, target string) reading {
	s, err := settingsFor(target, "")
	require.NoError(t, err)
	ours := reading{}
	for keyword, unset := range defaults {
		ours[keyword] = cmp.Or(strings.Join(s.values[keyword], " "), unset)
	}
	trust, err := s.trust()
	require.NoError(t, err)
	ours["userknownhostsfile"] = cmp.Or(strings.Join(trust.userFiles, " "), "none")
	ours["identityagent"], err = s.agent()
	require.NoError(t, err)
	ours["user"], ours["hostname"], ours["port"], ours["hostkeyalias"] = s.user(), s.hostName(), s.port(), s.hostKeyAlias()
	ours["proxyjump"], ours["proxycommand"] = s.optional("proxyjump"), s.optional("proxycommand")
	spelling := map[string]string{"yes": "true", "no": "false", "off": "false"}
	ours["stricthostkeychecking"] = cmp.Or(spelling[ours["stricthostkeychecking"]], ours["stricthostkeychecking"])
	return ours
}

func sshReading(t *testing.T, config, target string, ours reading) reading {
	given, err := parseTarget(target)
	require.NoError(t, err)
	args := []string{"-G", "-T", "-F", config}
	if given.user != "" {
		args = append(args, "-l", given.user)
	}
	if given.port != "" {
		args = append(args, "-p", given.port)
	}
	output, err := exec.Command(testkit.Program(t, "ssh"), append(args, given.host)...).CombinedOutput()
	require.NoError(t, err, "%s", output)
	theirs := reading{}
	for keyword := range defaults {
		theirs[keyword] = ""
	}
	for line := range strings.Lines(string(output)) {
		keyword, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		if earlier, compared := theirs[keyword]; compared {
			theirs[keyword] = strings.TrimPrefix(earlier+" "+value, " ")
		}
	}
	// ssh takes ~ from the account, and we from $HOME.
	account, err := user.Current()
	require.NoError(t, err)
	home := regexp.MustCompile(`(^| )` + regexp.QuoteMeta(account.HomeDir) + `/`)
	for _, keyword := range []string{"userknownhostsfile", "identityagent"} {
		theirs[keyword] = home.ReplaceAllString(theirs[keyword], "${1}"+os.Getenv("HOME")+"/")
	}
	// These defaults depend on how ssh was built.
	for keyword, start := range map[string]string{"identityfile": "~/.ssh/id_rsa ", "globalknownhostsfile": "/ssh_known_hosts "} {
		if ours[keyword] == "" && strings.Contains(theirs[keyword], start) {
			theirs[keyword] = ""
		}
	}
	return theirs
}

// compareWithSSH takes the files of ~/.ssh. One named "system" stands for /etc/ssh/ssh_config.
func compareWithSSH(t *testing.T, files map[string]string, targets []string) {
	files["both"] = "Include config\nInclude system\n" // -F leaves the system's file out
	dir := newHome(t, files)
	useSystemConfig(t, filepath.Join(dir, "system"))
	for _, target := range targets {
		ours := ourReading(t, target)
		require.Equal(t, sshReading(t, filepath.Join(dir, "both"), target, ours), ours, "%s with %v", target, files)
	}
}

func useSystemConfig(t *testing.T, path string) {
	old := systemConfig
	systemConfig = path
	t.Cleanup(func() { systemConfig = old })
}

func TestWrittenConfigsAgreeWithSSH(t *testing.T) {
	t.Setenv("GPUDEV_TEST_DIR", "/with%h/${HOME}")
	paths, err := filepath.Glob("testdata/configs/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		sections := strings.Split(string(text), "\n-- ")
		for _, ending := range []string{"\n", "\r\n"} {
			t.Run(fmt.Sprintf("%s %q", filepath.Base(path), ending), func(t *testing.T) {
				files := map[string]string{}
				for _, section := range sections[1:] {
					name, content, _ := strings.Cut(section, " --\n")
					files[name] = strings.ReplaceAll(content, "\n", ending)
				}
				compareWithSSH(t, files, strings.Fields(sections[0])[1:])
			})
		}
	}
}

func pick(random *rand.Rand, choices ...string) string { return choices[random.IntN(len(choices))] }

// randomConfig keeps to what OpenSSH 9 and 10 read alike, and to what needs no DNS.
func randomConfig(random *rand.Rand, includes ...string) string {
	patterns := func(separator string) string {
		var list []string
		for range 1 + random.IntN(3) {
			list = append(list, pick(random, "", "", "", "!")+pick(random, "*", "a", "b", "A", "gpu?", "g*1", "*.test", "*.TEST", "a.*", "10.*", "?"))
		}
		return strings.Join(list, separator)
	}
	var text strings.Builder
	for range random.IntN(25) {
		var keyword, value string
		switch n := random.IntN(20); {
		case n < 3:
			keyword, value = "Host", patterns(" ")
		case n < 6:
			keyword = "Match"
			for range 1 + random.IntN(2) {
				value += pick(random, "", "", "!") + pick(random, "host "+patterns(","), "originalhost "+patterns(","), "user ada,b*", "localuser *",
					"canonical", `exec "test %p = 22"`, `exec "test %h = %n -o %r = bob"`) + " "
			}
			value = pick(random, value, value, value, "final "+value, "final all", "all")
		case n < 7 && len(includes) > 0:
			keyword, value = "Include", pick(random, includes...)
		default:
			options := [][]string{
				{"HostName", "a", "b", "%h.Test", "a.test", "10.0.0.1", "gpu1"}, {"User", "ada", "Ada", `"bob"`}, {"Port", "22", "2200", "'2201'"},
				{"IdentityFile", "~/one", `"/t w o"`, "%d/three"}, {"CertificateFile", "~/one", "/two"}, {"IdentitiesOnly", "yes", "No"},
				{"ProxyJump", "jump", "me@jump:23,other"}, {"ProxyCommand", "nc %h %p", "none"}, {"HostKeyAlias", "One", "two"},
				{"UserKnownHostsFile", "none", "/k/%h-%p ~/%r-%n", "/k/%k"}, {"GlobalKnownHostsFile", "/g /h"}, {"ConnectTimeout", "5", "1h2m"},
				{"StrictHostKeyChecking", "yes", "no", "ask", "accept-new"}, {"IdentityAgent", "none", "~/%h.sock"}, {"ForwardAgent", "yes"},
				{"CanonicalizeHostname", "no", "no", "yes"},
			}
			option := options[random.IntN(len(options))]
			keyword, value = option[0], pick(random, option[1:]...)
		}
		text.WriteString(pick(random, "", "  ", "\t") + pick(random, keyword, strings.ToLower(keyword), strings.ToUpper(keyword)) +
			pick(random, " ", "=", " = ", "\t") + value + pick(random, "\n", "\n", "\r\n", " \n\n", "\n# it's a note\n"))
	}
	return text.String()
}

func seeds() uint64 {
	if os.Getenv("GPUDEV_TEST_RELEASE") != "" {
		return 120
	}
	return 40
}

func TestRandomConfigsAgreeWithSSH(t *testing.T) {
	for seed := range seeds() {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			compareWithSSH(t, map[string]string{
				"config": randomConfig(random, "d/*", "d/1", "leaf"), "d/1": randomConfig(random, "leaf"), "d/2": randomConfig(random),
				"leaf": randomConfig(random), "system": randomConfig(random),
			}, []string{pick(random, "a", "A", "b"), pick(random, "gpu1", "ada@gpu2", "b.test:2200", "10.0.0.1")})
		})
	}
}
