#include "gateway/scram.h"

#include <openssl/evp.h>

#include "base/text.h"

/* The rounds are done on the event loop, and the server chooses how many. Its default is 4,096. */
#define ROUNDS_MAX 200000

void scram_first(struct scram *scram, bool over_tls, struct span certificate_hash, struct buf *out)
{
	/* "y" says that we could have bound, so a server that can will notice if that was hidden.
	 */
	const char *header = certificate_hash.len ? "p=tls-server-end-point,,"
	                     : over_tls           ? "y,,"
	                                          : "n,,";

	text_random(scram->nonce, sizeof(scram->nonce), ALPHABET_ID);
	buf_add(&scram->binding, span_of(header));
	buf_add(&scram->binding, certificate_hash);
	/* PostgreSQL takes the user's name from the start-up message. */
	buf_format(out, "%sn=,r=%s", header, scram->nonce);
}

static bool take_attribute(struct span *message, const char *prefix, struct span *value)
{
	return span_take_prefix(message, prefix) && span_take_item(message, ',', value);
}

int scram_final(struct scram *scram, struct span server_first, const char *password,
                struct buf *out, struct error *err)
{
	AUTO_BUF struct buf salt = { 0 }, transcript = { 0 };
	struct span rest = server_first, nonce, salt_text, digits;
	struct digest salted;
	uint64_t rounds;

	if (!take_attribute(&rest, "r=", &nonce) || !take_attribute(&rest, "s=", &salt_text) ||
	    !take_attribute(&rest, "i=", &digits) || !text_decode_base64(&salt, salt_text) ||
	    !span_is(span_head(nonce, strlen(scram->nonce)), scram->nonce) ||
	    !span_to_u64(digits, &rounds) || rounds == 0 || rounds > ROUNDS_MAX ||
	    !PKCS5_PBKDF2_HMAC(password, -1, (const unsigned char *)buf_span(&salt).data,
	                       (int)buf_len(&salt), (int)rounds, EVP_sha256(), sizeof(salted.bytes),
	                       salted.bytes))
		return error_set(err, -EPROTO,
		                 "its SCRAM challenge is malformed, or has too many rounds");

	buf_add(out, SPAN("c="));
	text_add_base64(out, buf_span(&scram->binding));
	buf_add(out, SPAN(",r="));
	buf_add(out, nonce);
	buf_format(&transcript, "n=,r=%s,", scram->nonce);
	buf_add(&transcript, server_first);
	buf_add_u8(&transcript, ',');
	buf_add(&transcript, buf_span(out));

	struct digest proof = digest_hmac(digest_span(&salted), SPAN("Client Key"));
	struct digest stored = digest_sha256(digest_span(&proof));
	struct digest signature = digest_hmac(digest_span(&stored), buf_span(&transcript));
	struct digest server_key = digest_hmac(digest_span(&salted), SPAN("Server Key"));
	for (size_t i = 0; i < sizeof(proof.bytes); i++)
		proof.bytes[i] ^= signature.bytes[i];
	scram->server_signature = digest_hmac(digest_span(&server_key), buf_span(&transcript));
	scram->proved = true;
	buf_add(out, SPAN(",p="));
	text_add_base64(out, digest_span(&proof));
	return 0;
}

bool scram_verify(const struct scram *scram, struct span server_final)
{
	AUTO_BUF struct buf signature = { 0 };
	struct span text;

	return scram->proved && take_attribute(&server_final, "v=", &text) &&
	       text_decode_base64(&signature, text) &&
	       span_equal_secret(buf_span(&signature), digest_span(&scram->server_signature));
}

void scram_done(struct scram *scram)
{
	buf_done(&scram->binding);
}
