package sshd

import (
	"cmp"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/crypto/ssh"
)

const (
	madeUpUID = 54321
	noise     = "echo 'Welcome to a noisy machine'\necho 'a warning from a start-up file' >&2\nprintf 'no newline'\n"
)

// prepare writes the keys, the user and the home folder.
func (s *Server) prepare(config Config) error {
	s.User, s.UID = "tester", madeUpUID
	if config.Root {
		s.User, s.UID = "root", 0
	}
	s.Home = filepath.Join(s.dir, "home")
	s.KeyFile = filepath.Join(s.dir, "client_key")
	if err := errors.Join(os.Chmod(s.dir, 0o755), os.Mkdir(s.Home, 0o755)); err != nil {
		return err
	}
	if config.HomeOf != nil {
		s.Home = config.HomeOf.Home
	}
	if config.SmallDisk > 0 {
		s.SmallDir = filepath.Join(s.Home, "small")
		if err := os.Mkdir(s.SmallDir, 0o755); err != nil {
			return err
		}
	}
	shell, err := s.installShell(config)
	if err != nil {
		return err
	}
	host, err := newKey(filepath.Join(s.dir, "host_key"))
	if err != nil {
		return err
	}
	s.HostKey = host.PublicKey()
	if s.Key, err = newKey(s.KeyFile); err != nil {
		return err
	}

	passwd := fmt.Sprintf("%s:*:%d:%[2]d::%s:%s\nsshd:*:65533:65534::/run/sshd:/bin/false\n", s.User, s.UID, s.Home, shell)
	shadow := s.User + ":*:::::::\n"
	if config.HostName != "" {
		s.Tmp, s.Programs, s.OtherUser = filepath.Join(s.dir, "tmp"), filepath.Join(s.dir, "programs"), "colleague"
		home := filepath.Join(s.dir, s.OtherUser)
		passwd += fmt.Sprintf("%s:*:%d:%[2]d::%s:%s\n", s.OtherUser, madeUpUID+1, home, shell)
		shadow += s.OtherUser + ":*:::::::\n"
		err := errors.Join(os.Mkdir(s.Tmp, 0o755), os.Chmod(s.Tmp, 0o777|os.ModeSticky), os.Mkdir(s.Programs, 0o755),
			os.Mkdir(home, 0o755), os.Chown(home, madeUpUID+1, madeUpUID+1))
		if err != nil {
			return err
		}
	}
	files := map[string]string{
		"passwd":          passwd,
		"group":           fmt.Sprintf("root:*:0:\ntty:*:5:\ntester:*:%d:\nnogroup:*:65534:\n", madeUpUID),
		"shadow":          shadow,
		"authorized_keys": string(ssh.MarshalAuthorizedKey(s.Key.PublicKey())),
	}
	for _, key := range config.AuthorizedKeys {
		files["authorized_keys"] += string(ssh.MarshalAuthorizedKey(key))
	}
	if config.Noisy {
		for _, name := range []string{".bashrc", ".profile", ".zshenv", ".zprofile"} {
			files["home/"+name] = noise
		}
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(s.dir, name), []byte(content), 0o644); err != nil {
			return err
		}
	}
	return s.Own()
}

// installShell returns the login shell, and fills the folder that replaces /usr/bin if one is to.
func (s *Server) installShell(config Config) (string, error) {
	if !config.Busybox && !config.NoTools {
		return findProgram(cmp.Or(config.Shell, "bash"))
	}
	name := "sh"
	if config.Busybox {
		name = "busybox"
	}
	program, err := findProgram(name)
	if err != nil {
		return "", err
	}
	binary, err := os.ReadFile(program)
	if err != nil {
		return "", err
	}
	bin := filepath.Join(s.dir, "bin")
	if err := errors.Join(os.Mkdir(bin, 0o755), os.WriteFile(filepath.Join(bin, name), binary, 0o755)); err != nil {
		return "", err
	}
	if config.Busybox {
		applets, err := exec.Command(program, "--list").Output()
		if err != nil {
			return "", err
		}
		for _, applet := range strings.Fields(string(applets)) {
			if err := os.Symlink("busybox", filepath.Join(bin, applet)); err != nil && !errors.Is(err, os.ErrExist) {
				return "", err
			}
		}
	}
	return "/usr/bin/sh", nil
}

func (s *Server) writeConfig(config Config) error {
	// sshd keeps the first value that it reads for an option.
	text := strings.Join(config.Options, "\n") + fmt.Sprintf(`
ListenAddress %s
HostKey %s/host_key
AuthorizedKeysFile %[2]s/authorized_keys
PidFile none
StrictModes no
PasswordAuthentication no
KbdInteractiveAuthentication no
PrintMotd no
AcceptEnv LANG LC_*
`, s.Addr, s.dir)
	if !strings.Contains(text, "Subsystem") {
		text += "Subsystem sftp " + sftpServer() + "\n"
	}
	return os.WriteFile(filepath.Join(s.dir, "sshd_config"), []byte(text), 0o644)
}

// sftpServer prefers the separate program, which starts through the login shell as on most machines.
func sftpServer() string {
	for _, path := range []string{"/usr/lib/openssh/sftp-server", "/usr/libexec/openssh/sftp-server"} {
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return "internal-sftp"
}

func findProgram(name string) (string, error) {
	for _, folder := range []string{"/usr/bin", "/usr/sbin", "/bin"} {
		if path, err := exec.LookPath(filepath.Join(folder, name)); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%w: it needs %s, which is not installed", ErrUnavailable, name)
}

func newKey(file string) (ssh.Signer, error) {
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	block, err := ssh.MarshalPrivateKey(private, "")
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(file, pem.EncodeToMemory(block), 0o600); err != nil {
		return nil, err
	}
	return ssh.NewSignerFromKey(private)
}
