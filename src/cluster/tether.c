#include "cluster/tether.h"

#include <stdio.h>

#include "base/alloc.h"
#include "http/bridge.h"
#include "link/link.h"
#include "link/sockets.h"

struct tether {
	struct tether_spec spec;
	struct sha256_text key;
	struct bridge *bridge;
	struct link *link;
	bool has_sent_roots, is_ready;
	uint64_t looks_asked;
	struct error refusal;
	struct timer refused;
};

/* The roots are large, and only the first server to come need bring them. */
static void furnish(struct tether *tether, bool with_roots)
{
	const struct pod_level *level = tether->spec.level;
	AUTO_STRV struct strv destinations = { 0 };
	AUTO_BUF struct buf fields = { 0 };
	struct span bundle, keystore;

	egress_list_destinations(level->base.egress, &destinations);
	egress_get_trust(level->base.egress, &bundle, &keystore);
	field_add_text(&fields, FIELD_ID, tether->spec.id);
	field_add_list(&fields, FIELD_ARG, &destinations);
	field_add_number(&fields, FIELD_FLAGS, level->cluster->is_fenced ? 0 : POD_MAY_BE_UNFENCED);
	orders_add_limits(&fields, tether->spec.limits);
	if (with_roots) {
		field_add(&fields, POD_BUNDLE, bundle);
		field_add(&fields, POD_KEYSTORE, keystore);
	}
	tether->has_sent_roots = with_roots;
	link_tell(tether->link, ORDER_FURNISH, buf_span(&fields));
}

static void on_refused(struct timer *timer)
{
	struct tether *tether = CONTAINER_OF(timer, struct tether, refused);
	struct error err = tether->refusal;

	err.code = -EPERM;
	tether->spec.ops->lost(tether->spec.owner, &err);
}

static int on_message(void *owner, uint8_t type, struct span fields)
{
	struct tether *tether = owner;

	if (type == ORDER_USAGE && tether->is_ready) {
		const struct measures measures = orders_read_measures(fields);

		tether->spec.ops->measured(tether->spec.owner, &measures,
		                           field_number(fields, POD_LOOKS_DONE, 0) >=
		                                   tether->looks_asked);
		return 0;
	}
	if (type != ORDER_DONE || tether->is_ready)
		return -EPROTO;

	int r = field_error(fields, &tether->refusal);
	tether->is_ready = r == 0;
	if (r == 0)
		tether->spec.ops->ready(tether->spec.owner, fields);
	else if (r == -ENODATA && !tether->has_sent_roots)
		furnish(tether, true);
	else
		timer_start(&tether->refused, 0, on_refused);
	return 0;
}

static int on_tunnel(void *owner, enum tunnel_kind kind, struct span fields)
{
	struct tether *tether = owner;
	uint64_t port = field_number(fields, FIELD_PORT, 0);
	struct hostname name;
	struct span text;

	if (kind != TUNNEL_TCP || port == 0 || port > UINT16_MAX ||
	    !field_find(fields, FIELD_ID, &text) || !hostname_parse(text, &name))
		return -EINVAL;
	return egress_take(tether->spec.egress, &name, (uint16_t)port);
}

static void on_lost(void *owner, const struct error *err)
{
	struct tether *tether = owner;
	struct error copy = *err;

	copy.code = -EPIPE;
	tether->spec.ops->lost(tether->spec.owner, &copy);
}

static void on_parked(void *owner)
{
}

static void on_opened(void *owner, int fd)
{
	static const struct link_ops ops = { on_tunnel, on_message, on_parked, on_lost,
		                             .make_pair = tunnel_make_pair };
	struct tether *tether = owner;

	tether->link = link_new(false, &ops, tether);
	link_unpark(tether->link, fd, fd);
	furnish(tether, tether->spec.expects_fresh);
}

struct tether *tether_new(const struct tether_spec *spec, struct error *err)
{
	static const struct bridge_ops ops = { on_opened, on_lost };
	union socket_address to;
	int fd = socket_address_parse(kube_text(spec->pod, "ip"), POD_PORT, &to)
	                 ? socket_dial_address(&to)
	                 : -EINVAL;

	if (fd < 0) {
		error_format(err, -EPIPE, false, "%s", strerror(-fd));
		return NULL;
	}

	struct tether *tether = NEW(struct tether);
	tether->spec = *spec;
	snprintf(tether->key.text, sizeof(tether->key.text), "%s", kube_text(spec->pod, "key"));
	tether->bridge =
		bridge_new(fd, pinned_start(&spec->level->cluster->identity, &tether->key, false),
	                   &ops, tether);
	return tether;
}

void tether_free(struct tether *tether)
{
	if (!tether)
		return;
	link_free(tether->link);
	bridge_free(tether->bridge);
	timer_stop(&tether->refused);
	free(tether);
}

void tether_join_channel(struct tether *tether, int fd)
{
	link_open_tunnel(tether->link, TUNNEL_CHANNEL, SPAN(""), fd);
}

void tether_tell(struct tether *tether, uint8_t order)
{
	tether->looks_asked += order == ORDER_MEASURE_CLOSELY;
	link_tell(tether->link, order, SPAN(""));
}
