package project

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
	"golang.org/x/text/encoding/unicode"
)

func TestSniffKnowsKeysHoweverTheyWereSaved(t *testing.T) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	der, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	block, err := ssh.MarshalPrivateKey(key, "")
	require.NoError(t, err)
	armor := func(kind string, headers map[string]string) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Headers: headers, Bytes: der}))
	}
	const kube = "apiVersion: v1\nclusters:\n- cluster:\n    certificate-authority-data: QUJD\nkind: Config\nusers:\n- name: me\n  user:\n"
	madeUp := strings.Repeat("0a", 16)
	pointer := "version https://git-lfs.github.com/spec/v1\noid sha256:" + strings.Repeat("0", 64) + "\nsize 48000000\n"

	assert.Equal(t, Secret, Sniff(der, int64(len(der))))
	for want, texts := range map[Content][]string{
		Secret: {
			string(pem.EncodeToMemory(block)),
			armor("PRIVATE KEY", nil),
			armor("CERTIFICATE", nil) + armor("EC PRIVATE KEY", nil),
			"Bag Attributes\n" + armor("RSA PRIVATE KEY", map[string]string{"Proc-Type": "4,ENCRYPTED", "DEK-Info": "AES-128-CBC,00"}),
			armor("PGP PRIVATE KEY BLOCK", nil),
			armor("PRIVATE KEY", nil)[:40],
			`{"key": ` + strconv.Quote(armor("PRIVATE KEY", nil)) + "}",
			"PuTTY-User-Key-File-3: ssh-ed25519\n",
			"{\n \"type\": \"service_account\",\n \"private_key\": \"made-up\"\n}",
			`{"client_id": "x", "refresh_token": "made-up", "type": "authorized_user"}`,
			`{"installed": {"client_secret": "made-up"}}`,
			"# work\n[default]\naws_access_key_id = X\naws_secret_access_key = madeup\n",
			"Access key ID,Secret access key\nX,made-up\n",
			"User name,Password,Access key ID,Secret access key,Console login link\nme,,X,made-up,\n",
			`{"AccessKey": {"AccessKeyId": "X", "SecretAccessKey": "made-up"}}`,
			`{"appId": "x", "password": "made-up", "tenant": "y"}`,
			`{"auths": {"registry.example": {"auth": "bWFkZTp1cA=="}}}`,
			`{"username":"me","key":"` + madeUp + `"}`,
			`{"version": 4, "terraform_version": "1.9.0", "serial": 1, "lineage": "x"}`,
			"[r2]\ntype = s3\nsecret_access_key = " + madeUp + "\n",
			"[default]\nsecret_key = " + madeUp + "\n",
			"machine wandb.example\n  login user\n  password made-up\n",
			"hf_" + madeUp + "\n",
			"gpu = 'h100'\n[env]\nVAST_API_KEY = '" + madeUp + "'\n",
			"export RUNPOD_API_KEY=rpa_" + madeUp + "\n",
			kube + "    token: madeup\n",
			kube + "    client-key-data: QUJD\n",
			strings.Replace(kube, "QUJD", strings.Repeat("Q", SniffSize), 1),
		},
		LFSPointer: {pointer},
		Plain: {
			"", "0",
			armor("CERTIFICATE", nil), armor("PUBLIC KEY", nil),
			"HEADER = '-----BEGIN RSA PRIVATE KEY-----'\n",
			"HELP = '''A key looks like\n-----BEGIN PRIVATE KEY-----\nMIIE...\n-----END PRIVATE KEY-----\n'''\n",
			"s3 = client(\n    aws_secret_access_key=secret,\n)\n",
			`info = {"type": "service_account", "private_key": "x"}`,
			`{"type": "service_account", "private_key": ""}`,
			"Enter the access key ID, secret access key and region.\nThen run it.\n",
			kube + "    exec:\n      command: aws\n",
			"clusters: 8\ntokenizer:\n  token: bos\n",
			`{"auths": {"registry.example": {}}, "credsStore": "desktop"}`,
			`{"username": "me", "key": "` + madeUp + `", "label": 1}`,
			"[s3]\nsecret_key = ${S3_SECRET}\n",
			"machine learning needs a login and a password\n",
			"hf_hub_download\n", madeUp + "\n",
			"VAST_API_KEY = os.environ['VAST_API_KEY']\n",
			"RUNPOD_API_KEY=rpa_xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx\n",
			"# Pointers\n" + pointer,
		},
	} {
		for _, text := range texts {
			wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
			require.NoError(t, err)
			for _, saved := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"), wide} {
				assert.Equal(t, want, Sniff([]byte(saved[:min(len(saved), SniffSize)]), int64(len(saved))), "%.200q", saved)
			}
		}
	}
}
