/*
 * A guest's connection to a database that has a secret. The gateway plays the server until the
 * guest has given a placeholder, logs in with the real password, and then only relays.
 */
#include "base/alloc.h"
#include "gateway/audit.h"
#include "gateway/login.h"

#define CANCEL_REQUEST 80877102
#define GSS_REQUEST 80877104
#define PROTOCOL_MAJOR 3
#define LOGIN_WITHIN_MS 60000
#define ASK_FOR_PASSWORD SPAN("\0\0\0\3")

struct visit {
	enum {
		AWAITING_START_UP,
		AWAITING_PASSWORD,
		LOGGING_IN
	} state;
	struct login login;
	char *secret_name;
};

static void visit_free(struct flow *flow)
{
	struct visit *visit = flow->state;

	login_done(&visit->login);
	free(visit->secret_name);
	free(visit);
}

static enum step turn_away(struct flow *flow, bool is_refusal, const char *reason)
{
	AUTO_BUF struct buf fields = { 0 };

	buf_format(&fields, "SFATAL%cVFATAL%cC%s%cMhutch: %s %s: %s%c%c", 0, 0,
	           is_refusal ? "28000" : "08006", 0, is_refusal ? "blocked" : "cannot log in to",
	           destination_format(&flow->to).text, reason, 0, 0);
	postgres_add_message(&flow->client.out, 'E', buf_span(&fields));
	if (is_refusal)
		flow_note_refusal(flow, reason, false);
	else if (!flow->outcome)
		flow->outcome = xstrdup(reason);
	return flow_become(flow, step_finish);
}

/* The value of a start-up parameter. Its data is NULL if there is none, or more than one. */
static struct span parameter(struct span opening, const char *name, size_t *count)
{
	struct span rest = span_after(opening, 8), key, value, found = { 0 };

	*count = 0;
	while (span_take_until(&rest, '\0', &key) && span_take_until(&rest, '\0', &value))
		if (span_is(key, name) && ++*count == 1)
			found = value;
	return *count == 1 ? found : (struct span){ 0 };
}

static bool opening_fits(struct span opening, const struct database *database)
{
	size_t count;
	struct span user = parameter(opening, "user", &count);
	struct span name = parameter(opening, "database", &count);

	return span_is(user, database->user) &&
	       span_is(count == 0 ? user : name, *database->name ? database->name : database->user);
}

static enum step begin_login(struct flow *flow, struct visit *visit,
                             const struct credential *secret)
{
	struct error err;

	if (!secret || database_parse(span_of(secret->value), &visit->login.database, &err) < 0)
		return turn_away(flow, true,
		                 "the user, database and password must be those of the URL");
	visit->login.roots = secret->roots ? xstrdup(secret->roots) : NULL;
	visit->secret_name = xstrdup(secret->name);
	visit->state = LOGGING_IN;
	return STEP_AGAIN;
}

static enum step read_opening(struct flow *flow, struct visit *visit)
{
	struct span in = buf_span(&flow->client.in), rest = in;
	uint32_t len, code;

	if (!span_take_be32(&rest, &len) || !span_take_be32(&rest, &code))
		return STEP_WAIT;
	bool wants_encryption = code == POSTGRES_SSL_REQUEST || code == GSS_REQUEST;
	if (len < 8 || len > POSTGRES_MESSAGE_MAX ||
	    (!wants_encryption && code != CANCEL_REQUEST && code >> 16 != PROTOCOL_MAJOR))
		return turn_away(flow, true, "only PostgreSQL's protocol is let through to it");
	if (in.len < len)
		return STEP_WAIT;
	if (!wants_encryption)
		buf_add(&visit->login.opening, span_head(in, len));
	buf_consume(&flow->client.in, len);

	if (wants_encryption) {
		buf_add_u8(&flow->client.out, 'N');
	} else if (code == CANCEL_REQUEST) {
		visit->login.only_cancels = true;
		return begin_login(flow, visit, guest_database_at(flow->guest, &flow->to));
	} else {
		postgres_add_message(&flow->client.out, 'R', ASK_FOR_PASSWORD);
		visit->state = AWAITING_PASSWORD;
	}
	return STEP_AGAIN;
}

static enum step read_password(struct flow *flow, struct visit *visit)
{
	const struct credentials *all = &flow->guest->credentials;
	struct span in = buf_span(&flow->client.in), body = SPAN(""), password = SPAN("");
	const struct credential *match = NULL;
	uint8_t type;

	if (postgres_take_message(&in, &type, &body) == -EAGAIN)
		return STEP_WAIT;
	span_take_until(&body, '\0', &password);
	for (const struct credential *item = all->items; item < all->items + all->count; item++)
		if (item->host_count == 0 && credential_is_for(item, &flow->to) &&
		    span_equal_secret(password, span_of(item->placeholder)) &&
		    opening_fits(buf_span(&visit->login.opening), &item->database))
			match = item;
	buf_consume(&flow->client.in, buf_len(&flow->client.in) - in.len);
	return begin_login(flow, visit, match);
}

static enum step log_in(struct flow *flow, struct visit *visit)
{
	struct error err;
	int r = login_step(flow, &visit->login, &err);

	if (r <= 0)
		return r < 0 ? turn_away(flow, false, err.text) : STEP_WAIT;
	if (visit->login.only_cancels) {
		side_flush(&flow->upstream);
		return STEP_DONE;
	}
	audit_injection(flow, visit->secret_name);
	return flow_become(flow, step_relay);
}

enum step step_postgres(struct flow *flow)
{
	if (!flow->state) {
		flow->state = NEW(struct visit);
		flow->free_state = visit_free;
		flow_set_deadline(flow, LOGIN_WITHIN_MS);
	}
	struct visit *visit = flow->state;
	if (flow->is_late)
		return turn_away(flow, false, "the login took more than a minute");
	side_fill(&flow->client);
	side_flush(&flow->client);
	if (visit->state == LOGGING_IN)
		return log_in(flow, visit);
	if (buf_len(&flow->client.out) > POSTGRES_MESSAGE_MAX)
		return STEP_DONE;

	enum step result = visit->state == AWAITING_START_UP ? read_opening(flow, visit)
	                                                     : read_password(flow, visit);
	return result == STEP_WAIT && flow->client.ended ? STEP_DONE : result;
}
