package project

import (
	"context"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

func TestWhatIsSent(t *testing.T) {
	for name, c := range map[string]struct {
		tracked, untracked string // with nothing tracked, there is no repository
		git, own           string // the top's ignore files
		more               folders.Content
		options            Options
		sent               string // without ignore files; "+" marks what is vouched for
		held               []Held
	}{
		"a tracked file that git ignores": {
			tracked: "helpers/logsetup.py logs/kept", untracked: "log.txt logs/new logs/sub/new", git: "log*",
			sent: "+helpers/logsetup.py +logs/kept",
		},
		"no repository": {
			untracked: "a a.log empty/ sub/b sub/c", git: "*.log\n./a", more: folders.Content{"sub/.gitignore": "c"},
			sent: "a empty/ sub/b",
		},
		"the command's folder of outputs": {
			untracked: "a gpudev-outputs/1/model logs/old", more: folders.Content{"gpudev-outputs/.gitignore": "*", "logs/.gitignore": "*"},
			sent: "a logs/",
		},
		"untracked credentials": {
			tracked: "test.env .ssh/config", git: "ignored.env",
			untracked: ".env .env.example id_ed25519 id_ed25519.pub sub/prod.env ignored.env .aws/credentials .ssh/work .kube/",
			sent:      ".env.example +.ssh/config id_ed25519.pub sub/ +test.env",
			held:      []Held{{".aws", Credential}, {".env", Credential}, {".ssh", Credential}, {"id_ed25519", Credential}, {"sub/prod.env", Credential}},
		},
		"virtual environments": {
			tracked: "fixture/pyvenv.cfg", git: "ignored/", more: folders.Content{"uv/.gitignore": "*"},
			untracked: ".venv/pyvenv.cfg .venv/lib/x envs/conda/conda-meta/history ignored/pyvenv.cfg uv/pyvenv.cfg fixture/new bin/tool",
			sent:      "bin/tool envs/ fixture/new +fixture/pyvenv.cfg",
			held:      []Held{{".venv", VirtualEnv}, {"envs/conda", VirtualEnv}},
		},
		"a virtual environment beside the code": {
			tracked: "bin/tracked", own: "!bin/mine",
			untracked: "pyvenv.cfg train.py bin/pip bin/go.sh bin/mine lib/util.py lib/python3.12/site-packages/a.py Scripts/pip.exe Scripts/a.py",
			more:      folders.Content{"lib64": "-> lib"},
			sent:      "Scripts/a.py bin/go.sh +bin/mine +bin/tracked lib/util.py train.py",
			held: []Held{
				{"Scripts/pip.exe", VirtualEnv}, {"bin/pip", VirtualEnv},
				{"lib/python3.12", VirtualEnv}, {"lib64", VirtualEnv}, {"pyvenv.cfg", VirtualEnv},
			},
		},
		"the ignore file that venv writes beside the code": {
			untracked: "pyvenv.cfg train.py", git: "# Created by venv\n*\n",
			sent: "train.py", held: []Held{{"pyvenv.cfg", VirtualEnv}},
		},
		"source that is named like a credential": {
			untracked: "env/__init__.py envs/grid.py secrets/vault.py secrets.py .env/__init__.py .env/prod.env",
			sent:      ".env/__init__.py env/__init__.py envs/grid.py secrets.py secrets/vault.py", held: []Held{{".env/prod.env", Credential}},
		},
		".gpudevignore leaves out": {
			tracked: "docs/a data/a sub/data/a sub/b", untracked: "x.tmp .env", own: "\ufeffdocs/\r\n./data\r\n*.tmp\r\n.env\r\n",
			more: folders.Content{"sub/.gpudevignore": "./b"},
			sent: "+sub/data/a",
		},
		".gpudevignore brings back": {
			tracked: "docs/a docs/b", git: "data/\n*.bin\nout/\nsets/", own: "!data/small.csv\n!./a.bin\n!.env\n!out/missing\n!venv\ndocs\n!docs/b\n!sets/",
			untracked: "data/small.csv data/large.csv data/sub/small.csv a.bin b.bin .env out/x venv/pyvenv.cfg sets/a sets/b.bin",
			more:      folders.Content{"venv/.gitignore": "*"},
			sent:      "+.env +a.bin +data/small.csv +docs/b sets/a +venv/pyvenv.cfg",
		},
		"a later line of .gpudevignore wins": {
			untracked: "data/a b", own: "!data/a\ndata/", sent: "b",
		},
		"stars alone bring nothing back": {
			untracked: "a.py b.txt build/c.py venv/pyvenv.cfg venv/lib/d.py", git: "build/", own: "*\n!*/\n!*.py",
			sent: "a.py", held: []Held{{"venv", VirtualEnv}},
		},
		"a wildcard vouches for nothing": {
			untracked: "a.json ignored.json kaggle.json .aws/sso.json [1].env", git: "ignored.json", own: "*\n!*/\n!*.json\n!\\[1].env",
			sent: "+[1].env a.json ignored.json", held: []Held{{".aws", Credential}, {"kaggle.json", Credential}},
		},
		"a whole folder comes back without its credentials": {
			untracked: "data/sub/a data/.env data/venv/pyvenv.cfg", git: "data\na", own: "!data/**",
			sent: "data/sub/a", held: []Held{{"data/.env", Credential}, {"data/venv", VirtualEnv}},
		},
		"Exclude": {
			tracked: "out/a b", untracked: "c.log out/b", git: "*.log", own: "!out/b", options: Options{Exclude: []string{"./out/", "!./c.log", "!.git"}},
			sent: "+b c.log",
		},
		"Always": {
			untracked: "scratch/deep/a.py scratch/b.py out/c.py run.env d.py", git: "scratch*",
			options: Options{Always: []string{"scratch/deep/a.py", "./out/c.py", "run.env", "d.py", "missing.py"}, Exclude: []string{"out"}},
			sent:    "+d.py +out/c.py +run.env +scratch/deep/a.py",
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			if c.tracked != "" {
				dir = committed(t, empty(c.tracked))
			}
			for _, content := range []folders.Content{empty(c.untracked), c.more, {".gitignore": c.git, ".gpudevignore": c.own}} {
				folders.Write(t, dir, content)
			}
			l := list(t, dir, c.options)
			var sent []string
			for _, path := range leaves(l) {
				if i, found := l.find(path); found && l.Files[i].Vouched {
					path = "+" + path
				}
				if !strings.HasSuffix(path, "ignore") {
					sent = append(sent, path)
				}
			}
			assert.Equal(t, strings.Fields(c.sent), sent)
			assert.ElementsMatch(t, c.held, l.HeldBack)
		})
	}
}

func TestCredentialsAreKnownByName(t *testing.T) {
	for name := range strings.FieldsSeq(`.env .ENV .env.local .env.prod.local .env-dev .env~ .envrc a/prod.env prod.env.bak id_rsa id_rsa_work id_ed25519_sk
		id_rsa.old .netrc .pypirc .npmrc .git-credentials kaggle.json a.p12 a/.docker/config.json .streamlit/secrets.toml
		.hotaisle/config.json .runpod/config.toml .config/vastai/vast_api_key secrets.toml conf/secrets.yaml .secrets.toml secrets.prod.yml credentials.json
		secrets.auto.tfvars terraform.tfstate terraform.tfstate.backup .hf_token HF_TOKEN.txt wandb_api_key.txt wandb.key api_key.txt clearml.conf
		prod.env.txt dist_train.env`) {
		assert.True(t, isCredential(name), name)
	}
	for name := range strings.FieldsSeq(`.env.example .env.local.sample example.env .envrc.template env env.py gym.env.py .environment environment.yml
		id_rsa.pub id_rsa_tools.py ca.pem slides.key config.json my.docker/config.json token .env.dist ~ .bak
		secrets.py credentials.py api_key.py hf_token.py secrets.example.toml tokens.txt special_token.txt answer_key.txt envs/cartpole.py env/__init__.py`) {
		assert.False(t, isCredential(name), name)
	}
}

func TestAWithheldFileStaysUnderEveryName(t *testing.T) {
	dir := committed(t, folders.Content{"settings": "KEY=1", "copy": "KEY=1", "link": "-> settings", "state/key": "", "state.txt": ""})
	require.NoError(t, os.Link(dir+"/settings", dir+"/hard"))
	require.NoError(t, os.Link(dir+"/settings", dir+"/prod.env"))
	outside := folders.New(t, folders.Content{"way": "-> " + dir})
	l := list(t, dir, Options{Withhold: []string{outside + "/way/link", dir + "/state", dir + "/missing"}})
	assert.Equal(t, []string{"copy", "state.txt"}, leaves(l))
	assert.Equal(t, []Held{{"hard", Withheld}, {"link", Withheld}, {"prod.env", Withheld}, {"settings", Withheld}, {"state", Withheld}}, l.HeldBack)
	assert.False(t, l.Git.Dirty)
}

func TestTheEntryIsARealFileWhateverLeadsToIt(t *testing.T) {
	outside := folders.New(t, folders.Content{"a.py": "12345", "private": ""})
	dir := folders.New(t, folders.Content{"a.py": "-> " + outside + "/a.py", "out": "-> " + outside, "in": "-> lib", "lib/a.py": "12345", "lib/b.py": "", "lib/.env": ""})
	always := []string{"a.py", "in/a.py", "out/a.py"}
	l := list(t, dir, Options{Always: always})
	require.Equal(t, []string{"a.py", "in/a.py", "in/b.py", "lib/a.py", "lib/b.py", "out/a.py"}, leaves(l))
	for _, path := range always {
		i, _ := l.find(path)
		assert.True(t, l.Files[i].Mode.IsRegular() && l.Files[i].Size == 5 && l.Files[i].Vouched, path)
	}
	_, err := List(t.Context(), dir, Options{Always: []string{"../a.py"}})
	assert.ErrorIs(t, err, errs.ErrInvalid)
}

func TestFilesAreDescribedAndLinksAreNotFollowed(t *testing.T) {
	dir := folders.New(t, folders.Content{"a/b": "12", "a.b": "-> a", "dangling": "-> ../nowhere"})
	if socket, err := net.Listen("unix", dir+"/s"); err == nil { // the path may be too long for one
		defer func() { _ = socket.Close() }()
	}
	l := list(t, folders.New(t, folders.Content{"way": "-> " + dir})+"/way", Options{})
	require.Equal(t, []string{"a.b", "a/b", "dangling"}, leaves(l))
	for _, file := range l.Files {
		info, err := os.Lstat(filepath.Join(dir, file.Path))
		require.NoError(t, err)
		target, _ := os.Readlink(filepath.Join(dir, file.Path))
		assert.Equal(t, File{file.Path, info.Mode() & (fs.ModeType | fs.ModePerm), info.Size(), info.ModTime().UnixNano(), file.ChangeTime, file.Inode, target, false}, file)
	}
	assert.Zero(t, l.Git)
}

func TestAFolderThatItsRepositoryIgnoresIsSent(t *testing.T) {
	for _, rules := range []string{"*", "/*", "work/\n*.py"} {
		home := committed(t, folders.Content{".gitignore": rules, "work/kept/.gitkeep": ""})
		for _, name := range []string{"work/scratch", "work/kept"} {
			folders.Write(t, home, folders.Content{name + "/a.py": "", name + "/a.log": "", name + "/.gitignore": "*.log\n.git*"})
		}
		l := list(t, home+"/work/scratch", Options{})
		assert.Equal(t, []string{"a.py"}, leaves(l), rules)
		assert.Zero(t, l.Git)
		assert.Equal(t, []string{".gitkeep", "a.py"}, leaves(list(t, home+"/work/kept", Options{})), rules)
	}
}

func TestAGpudevignoreAboveHoldsWithinTheRepository(t *testing.T) {
	content := empty("sub/a sub/b sub/c.bin")
	content[".gpudevignore"] = "/sub/a\n*.bin"
	dir := committed(t, content)
	assert.Equal(t, []string{"b"}, leaves(list(t, dir+"/sub", Options{})))
	folders.Write(t, dir, folders.Content{".gpudevignore": "*"})
	assert.Equal(t, []string{"a", "b", "c.bin"}, leaves(list(t, dir+"/sub", Options{})))
}

func TestTheGlobalIgnoreFileIsFoundAsGitFindsIt(t *testing.T) {
	names := empty("a b c")
	dir := committed(t, nil)
	folders.Write(t, dir, names)
	const useB = "[core]\n\texcludesFile = ~/b\n"
	for name, c := range map[string]struct {
		files    folders.Content
		variable string // is set to the home folder's "other"
		ignored  string
	}{
		"default":   {ignored: "a"},
		"XDG":       {folders.Content{"other/git/ignore": "b"}, "XDG_CONFIG_HOME", "b"},
		"XDG file":  {folders.Content{".config/git/config": useB}, "", "b"},
		"named":     {folders.Content{"other": useB, ".gitconfig": "[core]\nexcludesFile=~/c"}, "GIT_CONFIG_GLOBAL", "b"},
		"Notepad":   {folders.Content{".gitconfig": "\ufeff[CORE] # x\r\n ExcludesFile = \"~\"/\\\r\nb  ; y\r\n[core \"x\"]\r\nexcludesFile=~/c"}, "", "b"},
		"none":      {folders.Content{".gitconfig": "[core]\nexcludesFile ="}, "", ""},
		"gitdir":    {folders.Content{".gitconfig": `[includeIf "gitdir:` + filepath.Base(dir) + `/"] path = more`, "more": useB}, "", "b"},
		"elsewhere": {folders.Content{".gitconfig": `[includeIf "gitdir:~/work/"] path = more`, "more": useB}, "", "a"},
		"onbranch":  {folders.Content{".gitconfig": `[includeIf "onbranch:ma*"] path = ~/more`, "more": useB}, "", "b"},
	} {
		t.Run(name, func(t *testing.T) {
			home := folders.New(t, folders.Content{".config/git/ignore": "a", "b": "b", "c": "c"})
			folders.Write(t, home, c.files)
			t.Setenv("HOME", home)
			if c.variable != "" {
				t.Setenv(c.variable, home+"/other")
			}
			want := slices.DeleteFunc(slices.Sorted(maps.Keys(names)), func(name string) bool { return name == c.ignored })
			assert.Equal(t, want, leaves(requireAsGit(t, dir)))
		})
	}
}

func TestWhatCannotBeReadIsAnError(t *testing.T) {
	for want, damage := range map[string]folders.Content{
		"cannot read the git index": {".git/index": "DIRC"},
		"config, line 2":            {".git/config": "[core]\n[user\n"},
		"include each other":        {".git/config": "[include]\npath = config"},
		"larger than 1 MiB":         {".gpudevignore": strings.Repeat("#", maxIgnoreFile+1)},
		"more than 200 deep":        {strings.Repeat("d/", maxDepth+1): ""},
	} {
		dir := committed(t, empty("a"))
		folders.Write(t, dir, damage)
		_, err := List(t.Context(), dir, Options{})
		assert.ErrorContains(t, err, want)
	}

	dir := folders.New(t, empty("a"))
	_, err := List(t.Context(), dir+"/missing", Options{})
	assert.ErrorIs(t, err, fs.ErrNotExist)
	_, err = List(t.Context(), dir+"/a", Options{})
	assert.ErrorContains(t, err, "is not a folder")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = List(ctx, dir, Options{})
	assert.ErrorIs(t, err, context.Canceled)
}

func TestAnUnreadableFolderIsAnErrorUnlessItIsIgnored(t *testing.T) {
	dir := folders.New(t, empty("data/locked/a data/small .ssh/key"))
	require.NoError(t, os.Chmod(dir+"/data/locked", 0))
	require.NoError(t, os.Chmod(dir+"/.ssh", 0))
	if _, err := os.ReadDir(dir + "/.ssh"); err == nil {
		t.Skip("this user can read any folder")
	}
	_, err := List(t.Context(), dir, Options{})
	require.ErrorIs(t, err, fs.ErrPermission)
	require.ErrorContains(t, err, "locked")

	folders.Write(t, dir, folders.Content{".gitignore": "data\n.g*", ".gpudevignore": "!data/small"})
	l := list(t, dir, Options{})
	assert.Equal(t, []string{"data/small"}, leaves(l))
	assert.Equal(t, []Held{{".ssh", Credential}}, l.HeldBack)
}
