package authority

import (
	"crypto/x509"
	"encoding/base64"
	"errors"
	"runtime"

	"golang.org/x/crypto/cryptobyte"
	"golang.org/x/crypto/cryptobyte/asn1"
)

// Verify checks the chain that the server for host sent, as crypto/tls does with Pool. It spares a session's first
// connection the ten milliseconds that Pool takes, by first trying only the roots that the chain names.
func (r *Roots) Verify(host string, chain []*x509.Certificate) error {
	if host == "" || len(chain) == 0 {
		return errors.New("a server's certificate cannot be verified without its name and its chain")
	}
	options := x509.VerifyOptions{DNSName: host, Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	for _, certificate := range chain[1:] {
		options.Intermediates.AddCert(certificate)
	}
	// On a Mac the platform's verifier has the say about the system's roots.
	if runtime.GOOS != "darwin" {
		for _, certificate := range chain {
			options.Roots.AppendCertsFromPEM(joinBlocks(r.bySubject()[string(certificate.RawIssuer)]))
		}
		if _, err := chain[0].Verify(options); err == nil {
			return nil
		}
	}
	options.Roots = r.Pool()
	_, err := chain[0].Verify(options)
	return err
}

func (r *Roots) indexSubjects() map[string][][]byte {
	blocks := r.trust().certificates.blocks
	index := make(map[string][][]byte, len(blocks))
	var der []byte
	for _, block := range blocks {
		// What is not base64 has no subject.
		der, _ = base64.StdEncoding.AppendDecode(der[:0], block[len(beginCertificate):len(block)-len(endCertificate)])
		subject := string(subjectOf(der))
		index[subject] = append(index[subject], block)
	}
	return index
}

// subjectOf returns nothing for what is not a certificate.
func subjectOf(der cryptobyte.String) (subject cryptobyte.String) {
	var certificate, body cryptobyte.String
	if !der.ReadASN1(&certificate, asn1.SEQUENCE) || !certificate.ReadASN1(&body, asn1.SEQUENCE) {
		return nil
	}
	// The version, the serial number, the algorithm, the issuer and the validity come first.
	if !body.SkipOptionalASN1(asn1.Tag(0).Constructed().ContextSpecific()) || !body.SkipASN1(asn1.INTEGER) ||
		!body.SkipASN1(asn1.SEQUENCE) || !body.SkipASN1(asn1.SEQUENCE) || !body.SkipASN1(asn1.SEQUENCE) ||
		!body.ReadASN1Element(&subject, asn1.SEQUENCE) {
		return nil
	}
	return subject
}
