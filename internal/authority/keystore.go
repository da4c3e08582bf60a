package authority

import (
	"bytes"
	"crypto/sha1" //nolint:gosec // the format's checksum
	"encoding/binary"
	"strconv"

	"golang.org/x/crypto/cryptobyte"
	"software.sslmate.com/src/go-pkcs12"
)

// JKS is the one format of key store that every JVM reads without a password.
const (
	jksHeader      = "\xfe\xed\xfe\xed\x00\x00\x00\x02"
	jksPrivateKey  = 1
	jksCertificate = 2
)

// readKeyStore returns the certificates that a JVM would trust in a JKS or PKCS #12 file, and never a key.
func readKeyStore(data []byte, password string) (certificates [][]byte) {
	if entries, isJKS := bytes.CutPrefix(data, []byte(jksHeader)); isJKS {
		return readJKS(entries)
	}
	if certificates = plainCertificateBags(data); certificates != nil || len(data) == 0 {
		return certificates
	}
	parsed, _ := pkcs12.DecodeTrustStore(data, password) // with a wrong password the JVM trusts nothing in it either
	for _, certificate := range parsed {
		certificates = append(certificates, certificate.Raw)
	}
	return certificates
}

// plainCertificateBags finds the certificates in a PKCS #12 file that is not encrypted, as a JDK's own is since version 18.
// The library would parse each, which takes a start several milliseconds.
func plainCertificateBags(data []byte) (certificates [][]byte) {
	const x509CertificateOID = "\x06\x0a\x2a\x86\x48\x86\xf7\x0d\x01\x09\x16\x01"
	const explicitTag, octetString = 0xa0, 0x04
	for {
		_, rest, found := bytes.Cut(data, []byte(x509CertificateOID))
		if !found {
			return certificates
		}
		in := cryptobyte.String(rest)
		var value, der cryptobyte.String
		if in.ReadASN1(&value, explicitTag) && value.ReadASN1(&der, octetString) {
			certificates = append(certificates, der)
		}
		data = in
	}
}

func readJKS(in cryptobyte.String) (certificates [][]byte) {
	var count, kind uint32
	var ignored cryptobyte.String
	var der []byte
	readBytes := func() bool {
		var length uint32
		return in.ReadUint32(&length) && in.ReadBytes(&der, int(length))
	}
	in.ReadUint32(&count)
	for range count {
		// An entry starts with its kind, its alias and its date.
		if !in.ReadUint32(&kind) || !in.ReadUint16LengthPrefixed(&ignored) || !in.Skip(8) {
			break
		}
		chain := uint32(1)
		if kind != jksCertificate && (kind != jksPrivateKey || !readBytes() || !in.ReadUint32(&chain)) {
			break
		}
		for i := range chain {
			if !in.ReadUint16LengthPrefixed(&ignored) || !readBytes() {
				return certificates
			}
			if i == 0 {
				certificates = append(certificates, der)
			}
		}
	}
	return certificates
}

// writeJKS takes a password in ASCII.
func writeJKS(certificates [][]byte, password string) []byte {
	size := 64
	for _, der := range certificates {
		size += len(der) + 32
	}
	out := append(make([]byte, 0, size), jksHeader...)
	appendText := func(text string) { out = append(binary.BigEndian.AppendUint16(out, uint16(len(text))), text...) }
	out = binary.BigEndian.AppendUint32(out, uint32(len(certificates)))
	for i, der := range certificates {
		out = binary.BigEndian.AppendUint32(out, jksCertificate)
		appendText(strconv.Itoa(i))
		out = binary.BigEndian.AppendUint64(out, 0)
		appendText("X.509")
		out = append(binary.BigEndian.AppendUint32(out, uint32(len(der))), der...)
	}
	sum := sha1.New() //nolint:gosec // the format's checksum
	for _, c := range []byte(password) {
		sum.Write([]byte{0, c})
	}
	sum.Write([]byte("Mighty Aphrodite")) // the format prescribes these words
	sum.Write(out)
	return sum.Sum(out)
}
