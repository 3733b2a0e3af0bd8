package osdctest

import (
	"bytes"
	"crypto/md5"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

// Every access key has SecretKey. One that ends in ".name" belongs to the user "name".
const (
	AccessKey = "AKIDEXAMPLE"
	SecretKey = "example-secret"
)

const (
	prefix    = "pytorch-gpu-dev-"
	account   = "123456789012"
	queuePath = "/" + account + "/" + prefix + "reservation-queue"

	podRole    = "arn:aws:iam::" + account + ":role/gpu-dev-pod-role-prod"
	podToken   = "service-account-token"
	podKey     = "ASIAPOD"
	podSession = "pod+session/token="
)

var authorization = regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=([^/]+)/\d+/([^/]+)/([^/]+)/aws4_request, SignedHeaders=([^,]+),`)

// request is what the JSON protocols of SQS and DynamoDB send.
type request struct {
	QueueName, MessageBody string
	QueueURL               string `json:"QueueUrl"`

	TableName, IndexName                     string
	ConsistentRead                           bool
	KeyConditionExpression, FilterExpression string
	ExpressionAttributeNames                 map[string]string
	Key, ExclusiveStartKey                   map[string]struct{ S string }
	ExpressionAttributeValues                map[string]struct{ S string }
}

// reply is a JSON body, or an error's code.
type reply struct {
	body Item
	code string
}

func (s *Server) serveAWS(w http.ResponseWriter, hr *http.Request) {
	body, _ := io.ReadAll(hr.Body)
	if hr.URL.Path == "/federation/credentials" {
		s.serveSSO(w, hr)
		return
	}
	if form, _ := url.ParseQuery(string(body)); form.Get("Action") == "AssumeRoleWithWebIdentity" {
		serveWebIdentity(w, form)
		return
	}
	signed := authorization.FindStringSubmatch(hr.Header.Get("Authorization"))
	if signed == nil {
		http.Error(w, "unsigned", http.StatusForbidden)
		return
	}
	key, service := signed[1], signed[3]
	var in request
	_ = json.Unmarshal(body, &in)
	call := Call{Region: signed[2], Table: strings.TrimPrefix(in.TableName, prefix)}
	switch _, target, _ := strings.Cut(hr.Header.Get("X-Amz-Target"), "."); {
	case service == "sts":
		call.Op = "GetCallerIdentity"
	case service == "lambda" && hr.Method == http.MethodGet:
		call.Op = "GetFunctionUrlConfig"
	case service == "lambda":
		call.Op = "Claim"
		_ = json.Unmarshal(body, &call.Message)
	default:
		call.Op = target
		_ = json.Unmarshal([]byte(in.MessageBody), &call.Message)
	}

	s.mu.Lock()
	fault := s.faultFor(call, key, hr.Header.Get("X-Amz-Security-Token"))
	var out reply
	switch {
	case !wellSigned(hr, body, signed):
		out.code = "InvalidSignatureException"
	case s.expired[key]:
		out.code = "ExpiredToken"
	case fault == Throttle:
		out.code = "ThrottlingException"
	case fault == Deny:
		out.code = "AccessDeniedException"
	case fault != LoseRequest:
		out = s.handle(call, in, hr, key, fault)
	}
	data := encodeReply(service, out)
	s.mu.Unlock()

	if fault == LoseRequest || fault == LoseReply {
		panic(http.ErrAbortHandler)
	}
	if fault == FailLate {
		out = reply{code: "InternalFailure"}
		data = encodeReply(service, out)
	}
	w.Header().Set("X-Amz-Crc32", fmt.Sprint(crc32.ChecksumIEEE(data)))
	w.WriteHeader(statusOf(service, out.code))
	_, _ = w.Write(data)
}

// faultFor notes a client's call. A pod's goes by its role alone.
func (s *Server) faultFor(call Call, key, token string) Fault {
	if key == podKey {
		s.podCalls++
		if s.podsDenied || token != podSession {
			return Deny
		}
		return PublishedPolicy(call)
	}
	s.calls = append(s.calls, call)
	if s.fault == nil {
		return None
	}
	return s.fault(call)
}

// serveWebIdentity trades the token of a pod's service account for the role's keys.
func serveWebIdentity(w http.ResponseWriter, form url.Values) {
	if form.Get("WebIdentityToken") != podToken || form.Get("RoleArn") != podRole || form.Get("RoleSessionName") == "" || form.Get("Version") != "2011-06-15" {
		w.WriteHeader(http.StatusBadRequest)
		_, _ = w.Write(encodeReply("sts", reply{code: "InvalidIdentityToken"}))
		return
	}
	_, _ = fmt.Fprintf(w, `<AssumeRoleWithWebIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><AssumeRoleWithWebIdentityResult><Credentials>
<SessionToken>%s</SessionToken><SecretAccessKey>%s</SecretAccessKey><AccessKeyId>%s</AccessKeyId>
</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`, podSession, SecretKey, podKey)
}

func (s *Server) handle(call Call, in request, hr *http.Request, key string, fault Fault) reply {
	r := s.regions[call.Region]
	switch {
	case call.Op == "GetCallerIdentity":
		user := User
		if _, other, found := strings.Cut(key, "."); found {
			user = other
		}
		return reply{body: Item{"Arn": "arn:aws:sts::" + account + ":assumed-role/Developer/" + user}}
	case call.Op == "GetQueueUrl" && (r == nil || in.QueueName != prefix+"reservation-queue"),
		call.Op == "SendMessage" && in.QueueURL != s.URL+"/"+call.Region+queuePath:
		return reply{code: "QueueDoesNotExist"}
	case r == nil:
	case call.Op == "GetQueueUrl":
		return reply{body: Item{"QueueUrl": s.URL + "/" + r.name + queuePath}}
	case call.Op == "SendMessage":
		s.invoke(func() { r.process(call.Message) })
		if fault == Duplicate {
			s.invoke(func() { s.pause(2 * s.config.Step); r.process(call.Message) })
		}
		sum := md5.Sum([]byte(in.MessageBody))
		return reply{body: Item{"MessageId": fmt.Sprint(s.next()), "MD5OfMessageBody": hex.EncodeToString(sum[:])}}
	case call.Op == "GetFunctionUrlConfig" && hr.URL.RequestURI() == "/2021-10-31/functions/"+prefix+"reservation-processor/url?Qualifier=live":
		return reply{body: Item{"FunctionUrl": s.URL + "/function/", "AuthType": "AWS_IAM"}}
	case call.Op == "Claim":
		s.inFlight++
		defer func() { s.inFlight-- }()
		return reply{body: r.directClaim(call.Message, fault == BreakClaim)}
	case call.Table != "":
		return r.readTable(call, in)
	}
	return reply{code: "ResourceNotFoundException"}
}

// wellSigned signs the request again, from the headers that it says were signed.
func wellSigned(hr *http.Request, body []byte, signed []string) bool {
	again, err := http.NewRequest(hr.Method, "http://"+hr.Host+hr.URL.RequestURI(), bytes.NewReader(body))
	if err != nil {
		return false
	}
	for name := range strings.SplitSeq(signed[4], ";") {
		if name != "host" && name != "content-length" {
			again.Header.Set(name, hr.Header.Get(name))
		}
	}
	if !strings.Contains(signed[4], "content-length") { // Go's signer adds it, and others need not
		again.ContentLength = 0
	}
	at, _ := time.Parse("20060102T150405Z", hr.Header.Get("X-Amz-Date"))
	sum := sha256.Sum256(body)
	keys := aws.Credentials{AccessKeyID: signed[1], SecretAccessKey: SecretKey}
	err = v4.NewSigner().SignHTTP(hr.Context(), keys, again, hex.EncodeToString(sum[:]), signed[3], signed[2], at)
	return err == nil && again.Header.Get("Authorization") == hr.Header.Get("Authorization")
}

func encodeReply(service string, out reply) []byte {
	switch {
	case service == "sts" && out.code != "":
		return fmt.Appendf(nil, "<ErrorResponse><Error><Code>%s</Code><Message>refused</Message></Error></ErrorResponse>", out.code)
	case service == "sts":
		return fmt.Appendf(nil, "<GetCallerIdentityResponse><GetCallerIdentityResult><Arn>%s</Arn><Account>%s</Account></GetCallerIdentityResult></GetCallerIdentityResponse>",
			out.body.Text("Arn"), account)
	case out.code != "":
		out.body = Item{"__type": "com.amazonaws." + service + "#" + out.code, "message": "refused"}
	}
	data, _ := json.Marshal(out.body)
	return data
}

func statusOf(service, code string) int {
	switch {
	case code == "":
		return http.StatusOK
	case code == "InternalFailure":
		return http.StatusInternalServerError
	case service != "lambda":
		return http.StatusBadRequest
	case code == "ThrottlingException":
		return http.StatusTooManyRequests
	case code == "ResourceNotFoundException":
		return http.StatusNotFound
	}
	return http.StatusForbidden
}

// serveSSO trades any SSO token for an hour's credentials, whose access key is that token.
func (s *Server) serveSSO(w http.ResponseWriter, hr *http.Request) {
	_ = json.NewEncoder(w).Encode(Item{"roleCredentials": Item{
		"accessKeyId": hr.Header.Get("X-Amz-Sso_bearer_token"), "secretAccessKey": SecretKey,
		"sessionToken": "session", "expiration": time.Now().Add(time.Hour).UnixMilli(),
	}})
}
