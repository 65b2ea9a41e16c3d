/*
 * Answering a guest's lookups. Only a name that it may connect to is ever looked up, and the guest
 * learns from that only whether the name exists.
 *
 * A name that is denied gets an alias too. The connection that follows can then be refused with a
 * reason, and tells us which port the operator would have to allow.
 */
#include <netinet/in.h>

#include "base/alloc.h"
#include "gateway/audit.h"
#include "gateway/company.h"
#include "gateway/dns.h"
#include "gateway/guest.h"

#define QUESTIONS_PER_TURN 32
#define QUESTIONS_WAITING_MAX 512

struct question {
	struct list link;
	struct guest *guest;
	struct lookup_waiter waiter;
	struct dns_query query;
	struct sockaddr_in asker;
};

static void question_free(struct question *question)
{
	question->guest->question_count--;
	list_remove(&question->link);
	list_remove(&question->waiter.link);
	free(question);
}

static void answer(struct question *question, enum dns_result result)
{
	struct guest *guest = question->guest;
	bool has_address = result == DNS_FOUND && question->query.type == DNS_TYPE_A;
	uint32_t alias = has_address ? aliases_issue(&guest->aliases, &question->query.name) : 0;
	AUTO_BUF struct buf packet = { 0 };

	dns_add_answer(&packet, &question->query, result, has_address ? &alias : NULL);
	if (watch_active(&guest->dns))
		sendto(guest->dns.fd, buf_span(&packet).data, buf_len(&packet), MSG_DONTWAIT,
		       (struct sockaddr *)&question->asker, sizeof(question->asker));
	question_free(question);
}

static void on_looked_up(struct lookup_waiter *waiter, const struct lookup_result *result)
{
	answer(CONTAINER_OF(waiter, struct question, waiter), result->count > 0 ? DNS_FOUND
	                                                      : result->no_such_name
	                                                              ? DNS_NO_SUCH_NAME
	                                                              : DNS_FAILED);
}

static bool is_a_database(const struct guest *guest, const struct hostname *name)
{
	const struct credentials *all = &guest->credentials;

	for (const struct credential *item = all->items; item < all->items + all->count; item++)
		if (strcmp(item->database.seen_as.name.text, name->text) == 0)
			return true;
	return false;
}

static void consider(struct question *question)
{
	struct guest *guest = question->guest;
	const struct destination to = { .name = question->query.name };

	if (!*to.name.text) {
		answer(question, DNS_NO_SUCH_NAME);
		return;
	}
	bool is_database = is_a_database(guest, &to.name);
	const struct allow_rule *rule =
		network_rule_for_name(&guest->network, &guest->client, &to.name);
	audit_lookup(guest, &to.name, question->query.type, rule, is_database ? "secret" : NULL);

	if (!watch_active(&guest->listener)) {
		report_blocked(guest, &to, "the sandbox has no network", true);
		answer(question, DNS_NO_SUCH_NAME);
	} else if (!rule || is_database || question->query.type != DNS_TYPE_A ||
	           network_find_mapping(&guest->network, &to.name) || company_proxy_for(&to) ||
	           guest->socks.at.port != 0) {
		answer(question, DNS_FOUND);
	} else {
		const struct lookup_result *known;

		question->waiter.done = on_looked_up;
		if ((known = lookups_find(&guest->lookups, &to.name, &question->waiter)))
			on_looked_up(&question->waiter, known);
	}
}

void guest_on_question(struct watch *watch, uint32_t events)
{
	struct guest *guest = CONTAINER_OF(watch, struct guest, dns);

	for (int i = 0; i < QUESTIONS_PER_TURN; i++) {
		AUTO_FREE struct question *question = NEW(struct question);
		socklen_t size = sizeof(question->asker);
		char packet[512];
		ssize_t len = recvfrom(watch->fd, packet, sizeof(packet), 0,
		                       (struct sockaddr *)&question->asker, &size);

		if (len < 0)
			return;
		if (guest->question_count == QUESTIONS_WAITING_MAX ||
		    !dns_parse_query((struct span){ packet, (size_t)len }, &question->query))
			continue;
		question->guest = guest;
		guest->question_count++;
		list_append(&guest->questions, &question->link);
		consider(TAKE_PTR(question));
	}
}

void guest_drop_questions(struct guest *guest)
{
	LIST_EACH(link, &guest->questions)
		question_free(CONTAINER_OF(link, struct question, link));
}
