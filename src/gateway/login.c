#include "gateway/login.h"

#include "base/alloc.h"
#include "base/text.h"
#include "gateway/tls.h"

#define MESSAGES_MAX 8

enum authentication {
	AUTH_OK = 0,
	AUTH_CLEARTEXT = 3,
	AUTH_MD5 = 5,
	AUTH_SASL = 10,
	AUTH_SASL_CONTINUE = 11,
	AUTH_SASL_FINAL = 12,
};

int postgres_take_message(struct span *in, uint8_t *type, struct span *body)
{
	struct span rest = *in;
	uint32_t len;

	if (!span_take_u8(&rest, type) || !span_take_be32(&rest, &len))
		return -EAGAIN;
	if (len < sizeof(len) || len > POSTGRES_MESSAGE_MAX)
		return -EMSGSIZE;
	if (!span_take(&rest, len - sizeof(len), body))
		return -EAGAIN;
	*in = rest;
	return 0;
}

void postgres_add_message(struct buf *out, char type, struct span body)
{
	buf_add_u8(out, (uint8_t)type);
	buf_add_be32(out, (uint32_t)body.len + 4);
	buf_add(out, body);
}

void login_done(struct login *login)
{
	database_done(&login->database);
	free(login->roots);
	buf_done(&login->opening);
	scram_done(&login->scram);
}

static void add_certificate_hash(struct buf *out, SSL *tls)
{
	X509 *certificate = SSL_get0_peer_certificate(tls);
	unsigned char hash[EVP_MAX_MD_SIZE];
	int algorithm = NID_undef;
	unsigned len;

	if (!certificate || !X509_get_signature_info(certificate, &algorithm, NULL, NULL, NULL))
		return;
	const EVP_MD *digest = algorithm == NID_md5 || algorithm == NID_sha1
	                               ? EVP_sha256()
	                               : EVP_get_digestbynid(algorithm);
	if (digest && X509_digest(certificate, digest, hash, &len))
		buf_add(out, (struct span){ (char *)hash, len });
}

static int begin_scram(struct flow *flow, struct login *login, struct span offers,
                       struct buf *reply, struct error *err)
{
	bool offers_binding = span_find(offers, SPAN("SCRAM-SHA-256-PLUS\0")) != SIZE_MAX;
	AUTO_BUF struct buf hash = { 0 }, first = { 0 };

	if (flow->upstream.tls && offers_binding)
		add_certificate_hash(&hash, flow->upstream.tls);
	login->is_bound = buf_len(&hash) > 0;
	if (!login->is_bound && span_find(offers, SPAN("SCRAM-SHA-256\0")) == SIZE_MAX)
		return error_set(err, -ENOTSUP, "it does not offer SCRAM-SHA-256");
	scram_first(&login->scram, flow->upstream.tls && !offers_binding, buf_span(&hash), &first);
	buf_add(reply, login->is_bound ? SPAN("SCRAM-SHA-256-PLUS\0") : SPAN("SCRAM-SHA-256\0"));
	buf_add_be32(reply, (uint32_t)buf_len(&first));
	buf_add(reply, buf_span(&first));
	login->scram_state = SCRAM_UNDER_WAY;
	return 0;
}

static void add_md5(struct buf *out, struct span first, struct span second)
{
	AUTO_BUF struct buf both = { 0 };
	unsigned char sum[16] = { 0 };

	buf_add(&both, first);
	buf_add(&both, second);
	EVP_Digest(buf_span(&both).data, buf_len(&both), sum, NULL, EVP_md5(), NULL);
	text_add_hex(out, (struct span){ (char *)sum, sizeof(sum) });
}

static int answer_with_password(const struct login *login, uint32_t method, struct span salt,
                                struct buf *reply, struct error *err)
{
	const struct database *database = &login->database;
	AUTO_BUF struct buf stored = { 0 };

	if (method == AUTH_CLEARTEXT && database->tls < DATABASE_TLS_VERIFY_CA)
		return error_set(
			err, -EPERM,
			"it wants the password itself, which goes only to a verified server; "
			"add sslmode=verify-full to the URL");
	if (method == AUTH_MD5) {
		add_md5(&stored, span_of(database->password), span_of(database->user));
		buf_add(reply, SPAN("md5"));
		add_md5(reply, buf_span(&stored), salt);
	} else {
		buf_add(reply, span_of(database->password));
	}
	buf_add_u8(reply, '\0');
	return 0;
}

static int answer(struct flow *flow, struct login *login, uint32_t method, struct span challenge,
                  struct error *err)
{
	bool in_scram = login->scram_state == SCRAM_UNDER_WAY;
	AUTO_BUF struct buf reply = { 0 };
	int r;

	if (method == AUTH_SASL && login->scram_state == SCRAM_UNUSED) {
		r = begin_scram(flow, login, challenge, &reply, err);
	} else if (method == AUTH_SASL_CONTINUE && in_scram && !login->scram.proved) {
		r = scram_final(&login->scram, challenge, login->database.password, &reply, err);
	} else if (method == AUTH_SASL_FINAL && in_scram) {
		login->scram_state = SCRAM_VERIFIED;
		return scram_verify(&login->scram, challenge)
		               ? 0
		               : error_set(err, -EPERM,
		                           "it could not prove that it knows the password");
	} else if ((method == AUTH_CLEARTEXT || method == AUTH_MD5) && !in_scram) {
		r = answer_with_password(login, method, challenge, &reply, err);
	} else {
		return error_set(err, -ENOTSUP, "it wants a kind of login (%u) that hutch lacks",
		                 method);
	}
	if (r == 0 && login->database.binds_channel && !login->is_bound)
		return error_set(err, -EPERM,
		                 "the URL requires channel binding, which it does not offer");
	if (r == 0)
		postgres_add_message(&flow->upstream.out, 'p', buf_span(&reply));
	return r;
}

static int authenticate(struct flow *flow, struct login *login, struct error *err)
{
	struct side *server = &flow->upstream;

	for (;;) {
		side_flush(server);
		side_fill(server);

		struct span in = buf_span(&server->in), body;
		uint32_t method = AUTH_OK;
		uint8_t type;
		int r = postgres_take_message(&in, &type, &body);
		if (r == -EAGAIN && !server->ended)
			return 0;
		if (r == 0 && type == 'E')
			return 1;
		if (r < 0 || ++login->messages > MESSAGES_MAX ||
		    (type != 'v' && (type != 'R' || !span_take_be32(&body, &method))))
			return error_set(err, -EPROTO, "it does not answer as PostgreSQL does");

		if (type == 'v') /* which newer features it lacks: the guest's business */
			postgres_add_message(&flow->client.out, 'v', body);
		else if (method != AUTH_OK && (r = answer(flow, login, method, body, err)) < 0)
			return r;
		else if (method == AUTH_OK)
			return login->scram_state == SCRAM_UNDER_WAY ||
			                       (login->database.binds_channel && !login->is_bound)
			               ? error_set(err, -EPERM, "it did not prove who it is")
			               : 1;
		buf_consume(&server->in, buf_len(&server->in) - in.len);
	}
}

/* One byte and no more: what came with it would pass for having been said under TLS. */
static int read_tls_consent(struct flow *flow, struct login *login, struct error *err)
{
	static const enum tls_check checks[] = {
		[DATABASE_TLS_VERIFY_CA] = TLS_CHAIN_ONLY,
		[DATABASE_TLS_VERIFY_FULL] = TLS_CHAIN_AND_NAME,
	};
	const struct database *database = &login->database;
	char consent = 0;

	side_flush(&flow->upstream);
	if (recv(flow->upstream.watch.fd, &consent, 1, 0) < 0 && errno == EAGAIN)
		return 0;
	login->state = LOGIN_IN_HANDSHAKE;
	if (consent == 'N' && database->tls == DATABASE_TLS_PREFER)
		return 0;

	SSL *tls = consent == 'S' ? tls_towards_host(&database->server, checks[database->tls],
	                                             login->roots)
	                          : NULL;
	if (!tls)
		return error_set(err, -EPERM, "it has no TLS, which the URL's sslmode requires");
	side_start_tls(&flow->upstream, tls);
	return 0;
}

int login_step(struct flow *flow, struct login *login, struct error *err)
{
	int r;

	if (login->state == LOGIN_DIALLING) {
		flow->dial.target = login->database.server;
		if ((r = dial_step(flow)) <= 0)
			return r == 0 ? 0 : error_set(err, -EHOSTUNREACH, "%s", flow->outcome);
		login->state = LOGIN_IN_HANDSHAKE;
		if (login->database.tls != DATABASE_TLS_DISABLE) {
			buf_add_be32(&flow->upstream.out, 8);
			buf_add_be32(&flow->upstream.out, POSTGRES_SSL_REQUEST);
			login->state = LOGIN_ASKED_FOR_TLS;
		}
	}
	if (login->state == LOGIN_ASKED_FOR_TLS && (r = read_tls_consent(flow, login, err)) < 0)
		return r;
	if (login->state == LOGIN_IN_HANDSHAKE) {
		if ((r = side_handshake(&flow->upstream, err)) < 0)
			error_prefix(err, "its TLS could not be verified");
		if (r <= 0)
			return r;
		buf_add(&flow->upstream.out, buf_span(&login->opening));
		login->state = LOGIN_AUTHENTICATING;
	}
	if (login->state != LOGIN_AUTHENTICATING)
		return 0;
	return login->only_cancels ? 1 : authenticate(flow, login, err);
}
