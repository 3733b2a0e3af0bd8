package sshkeys

import (
	"context"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
)

// namedKeys returns the keys that paths lead to: the certified, then those of
// files, then those of agents. The user's keys may stand behind a public file.
func namedKeys(ctx context.Context, paths []string, user []key) []key {
	var certified, filed, held []key
	var files []string
	for _, path := range paths {
		if info, err := os.Stat(path); strings.HasPrefix(path, pipePrefix) || err == nil && info.Mode().Type() == fs.ModeSocket {
			held = append(held, keysOfAgent(ctx, path, "IdentityAgent")...)
		} else {
			files = append(files, path)
		}
	}
	certificates := map[string]*ssh.Certificate{}
	for _, path := range files {
		if certificate, ok := readPublic(path).(*ssh.Certificate); ok {
			certificates[path] = certificate
		} else {
			filed = append(filed, readKeyFile(path, slices.Concat(held, user))...)
		}
	}
	for _, path := range files {
		if certificate := certificates[path]; certificate != nil {
			certified = append(certified, certify(ctx, path, certificate, slices.Concat(filed, held, user)))
		}
	}
	return slices.Concat(certified, filed, held)
}

func certify(ctx context.Context, path string, certificate *ssh.Certificate, keys []key) key {
	if k, ok := find(keys, certificate); ok {
		return k
	}
	if k, ok := find(keys, certificate.Key); ok {
		if signer, err := ssh.NewCertSigner(certificate, within(ctx, k.signer)); err == nil {
			return key{source: path, signer: signer}
		}
	}
	return key{problem: "the key of the certificate " + path + " is not at hand: name it in IdentityFile, or load it with `ssh-add`"}
}
