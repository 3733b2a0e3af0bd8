package sshkeys

import (
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/state"
)

const maxKeyFileSize = 64 << 10

// homeKeys reads ssh's default keys, and then any other ~/.ssh/id_*.
func homeKeys(held []key) []key {
	home, err := os.UserHomeDir()
	if err != nil {
		return nil
	}
	dir := filepath.Join(home, ".ssh")
	names := []string{"id_ed25519", "id_ecdsa", "id_rsa"}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		name := entry.Name()
		if strings.HasPrefix(name, "id_") && !strings.HasSuffix(name, ".pub") && !entry.IsDir() && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	var keys []key
	for _, name := range names {
		if path := filepath.Join(dir, name); exists(path) {
			keys = append(keys, withCertificate(path, readKeyFile(path, held))...)
		}
	}
	return keys
}

// readKeyFile returns the key at path. One that cannot be read here is looked
// for among those that the agent holds.
func readKeyFile(path string, held []key) key {
	data, err := readSmall(path)
	var signer ssh.Signer
	if err == nil {
		signer, err = ssh.ParsePrivateKey(data)
	}
	if err != nil {
		public := readPublic(strings.TrimSuffix(path, ".pub") + ".pub")
		problem := fmt.Sprintf("%s cannot be used (%v): if it is a key, load it with `ssh-add %s`", path, err, path)
		if locked, ok := errors.AsType[*ssh.PassphraseMissingError](err); ok {
			problem = fmt.Sprintf("%s has a passphrase: run `ssh-add %s`", path, path)
			if locked.PublicKey != nil {
				public = locked.PublicKey
			}
		} else if errors.Is(err, fs.ErrNotExist) {
			problem = path + " does not exist"
		}
		if public == nil {
			return key{problem: problem}
		}
		inAgent, ok := find(held, public)
		if !ok {
			return key{problem: problem}
		}
		return inAgent
	}
	return key{source: path, signer: signer}
}

func readPublic(path string) ssh.PublicKey {
	data, _ := readSmall(path)
	public, _, _, _, _ := ssh.ParseAuthorizedKey(data)
	return public
}

func readSmall(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxKeyFileSize {
		return nil, errors.New("not a regular file of at most 64 KiB")
	}
	data, err := os.ReadFile(path)
	return human.Decode(data), err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func loadOwnKey(ctx context.Context, path string, create bool) (ssh.Signer, error) {
	if !exists(path) {
		if !create {
			return nil, nil
		}
		if err := createOwnKey(ctx, path); err != nil {
			return nil, errs.Errorf("make the SSH key %s: %w", path, err)
		}
	}
	data, err := readSmall(path)
	if err != nil {
		return nil, errs.Errorf("read the SSH key %s: %w", path, err)
	}
	signer, err := ssh.ParsePrivateKey(data)
	if err != nil {
		return nil, errs.Errorf("the SSH key %s is damaged (%w)", path, err).Hint("delete it once no sandbox needs it, and a new one is made")
	}
	return signer, nil
}

func createOwnKey(ctx context.Context, path string) error {
	unlock, err := state.Lock(ctx, path+".lock")
	if err != nil {
		return err
	}
	defer unlock()
	if exists(path) {
		return nil
	}
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	block, err := ssh.MarshalPrivateKey(private, "gpudev")
	if err != nil {
		return err
	}
	if err := state.WriteFile(path, pem.EncodeToMemory(block)); err != nil {
		return err
	}
	state.SyncDir(filepath.Dir(path))
	return nil
}
