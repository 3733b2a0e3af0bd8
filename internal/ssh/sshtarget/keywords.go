package sshtarget

import (
	"context"
	"errors"
	"math"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// valueParser checks the text after a keyword, and returns it in one spelling.
type valueParser func(text string) ([]string, error)

// keywords are those that bear on where, as whom and with what trust we log in.
var keywords = map[string]valueParser{
	"addressfamily":                    choice("any", "inet", "inet6"),
	"bindaddress":                      oneWord,
	"bindinterface":                    oneWord,
	"canonicaldomains":                 manyWords,
	"canonicalizefallbacklocal":        choice("yes", "no"),
	"canonicalizehostname":             choice("yes", "no", "always"),
	"canonicalizemaxdots":              checked(parseCount),
	"canonicalizepermittedcnames":      manyWords,
	"casignaturealgorithms":            oneWord,
	"certificatefile":                  oneWord,
	"connecttimeout":                   checked(parseSeconds),
	"globalknownhostsfile":             manyWords,
	"hashknownhosts":                   choice("yes", "no"),
	"hostkeyalgorithms":                oneWord,
	"hostkeyalias":                     oneWord,
	"hostname":                         checked(parseHostName),
	"identitiesonly":                   choice("yes", "no"),
	"identityagent":                    oneWord,
	"identityfile":                     oneWord,
	"ignoreunknown":                    oneWord,
	"knownhostscommand":                wholeLine,
	"nohostauthenticationforlocalhost": choice("yes", "no"),
	"port":                             checked(parsePort),
	"proxycommand":                     wholeLine,
	"proxyjump":                        oneWord,
	"proxyusefdpass":                   choice("yes", "no"),
	"refuseconnection":                 oneWord,
	"revokedhostkeys":                  manyWords,
	"stricthostkeychecking":            choice("yes", "no", "off", "ask", "accept-new"),
	"tag":                              oneWord,
	"user":                             oneWord,
	"userknownhostsfile":               manyWords,
}

// ignoredKeywords are the others of OpenSSH, and of Apple's, Debian's and the HPN builds.
var ignoredKeywords = strings.Fields(`
	addkeystoagent afstokenpassing applemultipath batchmode challengeresponseauthentication channeltimeout checkhostip cipher ciphers
	clearallforwardings compression compressionlevel connectionattempts control* disablemtaes dsaauthentication dynamicforward
	enableescapecommandline enablesshkeysign escapechar exitonforwardfailure fallbacktorsh fingerprinthash forkafterauthentication
	forwardagent forwardx11* gatewayports globalknownhostsfile2 gssapi* hostbased* hpn* ipqos kbdinteractive* keepalive kerberos*
	kexalgorithms localcommand localforward loglevel logverbose macs noneenabled nonemacenabled noneswitch numberofpasswordprompts
	obscurekeystroketiming passwordauthentication permitlocalcommand permitremoteopen pkcs11provider preferredauthentications
	protocol protocolkeepalives pubkey* rekeylimit remote* requesttty requiredrsasize rhosts* rsaauthentication rsaminsize
	securitykeyprovider sendenv serveralive* sessiontype setenv setuptimeout skeyauthentication smartcarddevice stdinnull streamlocal*
	syslogfacility tcpkeepalive tcprcvbuf* tisauthentication tunnel tunneldevice updatehostkeys useblacklistedkeys usekeychain
	useprivilegedport userknownhostsfile2 useroaming usersh verifyhostkeydns versionaddendum visualhostkey warnweakcrypto xauthlocation`)

// apply takes a line of a block that is for this host.
func (r *reader) apply(keyword, rest string, current block) error {
	if keyword == "identityfile2" {
		keyword = "identityfile"
	}
	parse, used := keywords[keyword]
	switch {
	case used:
	// A distribution's own file may have keywords that only its ssh knows.
	case r.system || matchList(ignoredKeywords, keyword) || matchHost(r.get("ignoreunknown"), keyword):
		return nil
	default: // a mistyped HostName or User would lead somewhere else
		return errs.Errorf("%q is not a keyword of ssh_config", keyword).Hint("correct it, or list it in IgnoreUnknown above that line")
	}
	values, err := parse(rest)
	if err != nil {
		return errs.Errorf("%s: %w", keyword, err)
	}
	if current.doubt != "" && !r.settled(keyword) {
		return errs.Unsupported("%s depends on Match %s, which cannot be evaluated here", keyword, current.doubt).
			Hint("check its spelling, or set it for %s in a Host block", r.alias)
	}
	r.set(keyword, values...)
	return nil
}

var errNoValue = errors.New("it has no value")

func wholeLine(text string) ([]string, error) {
	text = strings.TrimLeft(text, " \t=")
	if text == "" {
		return nil, errNoValue
	}
	return []string{text}, nil
}

func manyWords(text string) ([]string, error) {
	words, err := splitWords(text)
	if err == nil && (len(words) == 0 || slices.Contains(words, "")) {
		err = errNoValue
	}
	return words, err
}

func oneWord(text string) ([]string, error) {
	words, err := manyWords(text)
	if err == nil && len(words) > 1 {
		err = errs.Errorf("it takes one value, and has %d", len(words)).Hint("put a value that has spaces in double quotes")
	}
	return words, err
}

func checked(parse func(word string) (string, error)) valueParser {
	return func(text string) ([]string, error) {
		words, err := oneWord(text)
		if err == nil {
			words[0], err = parse(words[0])
		}
		return words, err
	}
}

func choice(allowed ...string) valueParser {
	return checked(func(word string) (string, error) {
		value := strings.ToLower(word)
		switch value {
		case "true":
			value = "yes"
		case "false":
			value = "no"
		}
		if !slices.Contains(allowed, value) {
			return "", errs.Errorf("%q is not one of %s", word, strings.Join(allowed, ", "))
		}
		return value, nil
	})
}

func parseHostName(word string) (string, error) {
	_, err := expand(word, map[byte]string{'h': ""}, keepVariables)
	return word, err
}

// parsePort also takes the name of a service.
func parsePort(word string) (string, error) {
	port, err := net.DefaultResolver.LookupPort(context.Background(), "tcp", word)
	if err != nil || port == 0 {
		return "", errs.Errorf("the port %q is not a number from 1 to 65535", word)
	}
	return strconv.Itoa(port), nil
}

func parseCount(word string) (string, error) {
	count, err := strconv.ParseUint(word, 10, 31)
	if err != nil {
		return "", errs.Errorf("%q is not a whole number", word)
	}
	return strconv.FormatUint(count, 10), nil
}

var (
	timeSpan  = regexp.MustCompile(`^(\d+[smhdw]?)+$`)
	timePart  = regexp.MustCompile(`(\d+)([smhdw]?)`)
	timeUnits = map[string]time.Duration{"": time.Second, "s": time.Second, "m": time.Minute, "h": time.Hour, "d": 24 * time.Hour, "w": 7 * 24 * time.Hour}
)

// parseSeconds turns "1m30" into "90".
func parseSeconds(word string) (string, error) {
	if word == "none" {
		return "0", nil
	}
	text, seconds := strings.ToLower(word), 0.0
	for _, part := range timePart.FindAllStringSubmatch(text, -1) {
		count, _ := strconv.ParseFloat(part[1], 64)
		seconds += count * timeUnits[part[2]].Seconds()
	}
	if !timeSpan.MatchString(text) || seconds > math.MaxInt32 {
		return "", errs.Errorf("%q is not a time such as 30 or 2m", word)
	}
	return strconv.Itoa(int(seconds)), nil
}
