#include "http/tls.h"

#include "base/span.h"

#define READ_AHEAD (64 * KIB)

static const unsigned char http_1_1[] = "\x08http/1.1";

static int choose_protocol(SSL *tls, const unsigned char **out, unsigned char *out_len,
                           const unsigned char *offered, unsigned offered_len, void *unused)
{
	struct span list = { (const char *)offered, offered_len }, name;

	while (span_take_counted(&list, 1, &name)) {
		if (span_is(name, "http/1.1")) {
			*out = (const unsigned char *)name.data;
			*out_len = (unsigned char)name.len;
			return SSL_TLSEXT_ERR_OK;
		}
	}
	return SSL_TLSEXT_ERR_NOACK;
}

SSL_CTX *tls_context_new(const SSL_METHOD *method)
{
	SSL_CTX *context = SSL_CTX_new(method);

	if (!context)
		return NULL;
	SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
	/* HTTP's own framing tells a cut message from a whole one. */
	SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
	SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE |
	                                  SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
	                                  SSL_MODE_RELEASE_BUFFERS);
	/* Sandboxes share this context, and must share no session. */
	SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
	SSL_CTX_set_num_tickets(context, 0);
	SSL_CTX_set_read_ahead(context, 1);
	SSL_CTX_set_default_read_buffer_len(context, READ_AHEAD);
	SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
	return context;
}

void tls_offer_http(SSL *tls)
{
	SSL_set_alpn_protos(tls, http_1_1, sizeof(http_1_1) - 1);
}
