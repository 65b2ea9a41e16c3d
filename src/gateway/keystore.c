#include "gateway/keystore.h"

#include <openssl/evp.h>

#include "base/alloc.h"
#include "base/text.h"

#define MAGIC 0xfeedfeed
#define VERSION 2
#define TRUSTED_CERTIFICATE 2
/* The format's checksum covers the password, in UTF-16, and these words. */
#define PASSWORD "changeit"
#define SALT "Mighty Aphrodite"

static void add_text(struct buf *out, const char *text)
{
	buf_add_be16(out, (uint16_t)strlen(text));
	buf_add(out, span_of(text));
}

/* Java refuses a whole keystore for one bad entry. To parse each would take too long. */
static bool is_whole_der(struct span der)
{
	size_t width = span_take_prefix(&der, "\x30\x82") ? 2 : span_take_prefix(&der, "\x30\x81");
	struct span contents;

	return width > 0 && span_take_counted(&der, width, &contents) && der.len == 0;
}

static bool add_entry(struct buf *out, uint32_t number, struct span base64)
{
	AUTO_FREE char *alias = xformat("root-%u", number);
	AUTO_BUF struct buf der = { 0 };

	if (!text_decode_base64(&der, base64) || !is_whole_der(buf_span(&der)))
		return false;
	buf_add_be32(out, TRUSTED_CERTIFICATE);
	add_text(out, alias);
	buf_add_be64(out, 0);
	add_text(out, "X.509");
	buf_add_be32(out, (uint32_t)buf_len(&der));
	buf_add(out, buf_span(&der));
	return true;
}

static uint32_t add_entries(struct buf *out, struct span pem)
{
	AUTO_BUF struct buf base64 = { 0 };
	uint32_t count = 0;
	struct span line;

	while (span_take_item(&pem, '\n', &line)) {
		line.len -= span_ends_with(line, "\r");
		if (span_take_prefix(&line, "-----END"))
			count += add_entry(out, count, buf_span(&base64));
		else if (span_take_prefix(&line, "-----BEGIN"))
			buf_done(&base64);
		else
			buf_add(&base64, span_trim(line));
	}
	return count;
}

void keystore_from_pem(struct buf *out, struct span pem)
{
	AUTO_BUF struct buf entries = { 0 }, summed = { 0 };
	uint32_t count = add_entries(&entries, pem);
	unsigned char sum[EVP_MAX_MD_SIZE];
	unsigned sum_len = 0;

	buf_add_be32(out, MAGIC);
	buf_add_be32(out, VERSION);
	buf_add_be32(out, count);
	buf_add(out, buf_span(&entries));
	for (const char *at = PASSWORD; *at; at++)
		buf_add_be16(&summed, (uint8_t)*at);
	buf_add(&summed, SPAN(SALT));
	buf_add(&summed, buf_span(out));
	EVP_Digest(buf_span(&summed).data, buf_len(&summed), sum, &sum_len, EVP_sha1(), NULL);
	buf_add(out, (struct span){ (char *)sum, sum_len });
}
