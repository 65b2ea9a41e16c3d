#include "cli/control.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"

#define RECORD_FORMAT 1
#define STRANGERS_MAX 8
#define CLIENTS_MAX 64

struct client {
	struct list link;
	struct control *control;
	struct watch socket; /* until it has shown the key */
	struct channel *channel;
	/* The two halves of its command's stream. */
	struct stream *outer, *inner;
	bool has_spawned;
	uint64_t pid;
};

static void client_free(struct client *client)
{
	if (client->channel)
		client->control->client_count--;
	else
		client->control->stranger_count--;
	list_remove(&client->link);
	watch_close(&client->socket);
	channel_free(client->channel);
	free(client);
}

static void refuse(struct stream *stream, int code, const char *why)
{
	struct error err;

	error_format(&err, code, false, "%s", why);
	stream_fail(stream, &err);
}

/* The agent ends a job whose stream is gone. */
static void on_outer_lost(void *owner)
{
	struct client *client = owner;

	client->outer = NULL;
	stream_close(TAKE_PTR(client->inner));
}

static int on_outer_frame(void *owner, struct frame *frame)
{
	return -EPROTO;
}

static void on_inner_lost(void *owner)
{
	struct client *client = owner;

	client->inner = NULL;
	refuse(TAKE_PTR(client->outer), -EPIPE, "the sandbox has ended");
}

static int on_inner_frame(void *owner, struct frame *frame)
{
	struct client *client = owner;

	if (frame->type == FRAME_DONE) {
		stream_close(TAKE_PTR(client->inner));
		stream_finish(TAKE_PTR(client->outer), frame->body);
	} else if (frame->type == FRAME_STARTED && !client->pid) {
		client->pid = field_number(frame->body, FIELD_PID, 0);
		if (frame->fds.count > 0)
			stream_send_fd(client->outer, frame->type, frame->body,
			               fds_shift(&frame->fds));
		else
			stream_send(client->outer, frame->type, frame->body);
		return client->pid ? 0 : -EPROTO;
	} else if (frame->type != FRAME_STOPPED) {
		return -EPROTO;
	} else if (!stream_congested(client->outer)) {
		stream_send(client->outer, frame->type, frame->body);
	}
	return 0;
}

/* All else about the command is the run's to say. */
static bool is_clients_to_choose(uint8_t tag, struct span value)
{
	return tag == FIELD_ARG || tag == FIELD_ROWS || tag == FIELD_COLUMNS ||
	       tag == FIELD_WIDTH_PIXELS || tag == FIELD_HEIGHT_PIXELS || tag == FIELD_MODES ||
	       (tag == FIELD_ENV && span_take_prefix(&value, "TERM="));
}

static void spawn(struct client *client, struct stream *stream, struct frame *request)
{
	static const struct stream_ops outer_ops = { on_outer_frame, NULL, on_outer_lost };
	static const struct stream_ops inner_ops = { on_inner_frame, NULL, on_inner_lost };
	uint64_t flags = field_number(request->body, FIELD_FLAGS, 0);
	struct control *control = client->control;
	AUTO_BUF struct buf fields = { 0 };
	struct span rest = request->body, value;

	if (TAKE(client->has_spawned, true) ||
	    request->fds.count + (size_t)__builtin_popcountll(flags & SPAWN_TERMINAL_ANY) != 3) {
		refuse(stream, -EINVAL, "a client gets one command, with three streams");
		return;
	}
	control->ops->describe(control, &fields);
	for (uint8_t tag; field_take(&rest, &tag, &value);)
		if (is_clients_to_choose(tag, value))
			field_add(&fields, tag, value);
	field_add_number(&fields, FIELD_FLAGS,
	                 SPAWN_JOB | (flags & (SPAWN_TERMINAL_ANY | SPAWN_BACKGROUND)));
	if (buf_len(&fields) > FRAME_REQUEST_MAX) {
		refuse(stream, -E2BIG,
		       "the command and its variables are larger than 4M; pass data in a file");
		return;
	}
	client->inner = stream_open(control->agent, FRAME_SPAWN, buf_span(&fields), &request->fds,
	                            &inner_ops, client);
	if (!client->inner) {
		refuse(stream, -EBUSY, "the sandbox is too busy for another command; try again");
		return;
	}
	client->outer = stream;
	stream_bind(stream, &outer_ops, client);
}

/* Whichever command it names, its own is the one that gets it. */
static void send_signal(struct client *client, struct stream *stream, struct span request)
{
	AUTO_BUF struct buf fields = { 0 };

	field_add_number(&fields, FIELD_PID, client->pid);
	field_add_number(&fields, FIELD_SIGNAL, field_number(request, FIELD_SIGNAL, 0));
	field_add_number(&fields, FIELD_FLAGS, field_number(request, FIELD_FLAGS, 0));
	if (client->inner && client->pid)
		stream_close(stream_open(client->control->agent, FRAME_SIGNAL, buf_span(&fields),
		                         NULL, NULL, NULL));
	stream_finish(stream, SPAN(""));
}

static void list_blocked(struct control *control, struct stream *stream)
{
	json_t *blocked;
	size_t i;

	json_array_foreach(control->ops->blocked(control), i, blocked) {
		AUTO_BUF struct buf text = { 0 }, fields = { 0 };

		json_add(&text, blocked);
		field_add(&fields, FIELD_MESSAGE, buf_span(&text));
		if (buf_len(&fields) <= FRAME_BODY_MAX)
			stream_send(stream, FRAME_ENTRY, buf_span(&fields));
	}
	stream_finish(stream, SPAN(""));
}

static void change(struct control *control, struct stream *stream, const struct frame *request)
{
	AUTO_STRV struct strv words = { 0 };
	struct error err;

	if (!field_list(request->body, FIELD_ARG, &words)) {
		refuse(stream, -EINVAL, "a word cannot hold a NUL");
	} else if (words.count == 0 && request->type == FRAME_ALLOW) {
		list_blocked(control, stream);
	} else if (control->ops->change(control, request->type, &words, &err) == 0) {
		stream_finish(stream, SPAN(""));
	} else {
		if (field_number(request->body, FIELD_FLAGS, 0) & CONTROL_UNATTENDED)
			log_line("%s", err.text);
		stream_fail(stream, &err);
	}
}

static void on_request(void *owner, struct stream *stream, struct frame *request)
{
	struct client *client = owner;

	if (request->type == FRAME_SPAWN)
		spawn(client, stream, request);
	else if (request->type == FRAME_SIGNAL)
		send_signal(client, stream, request->body);
	else if (request->type == FRAME_ALLOW || request->type == FRAME_PUBLISH)
		change(client->control, stream, request);
	else
		refuse(stream, -ENOSYS, "a live run cannot be asked for that");
}

static void on_failed(void *owner, const struct error *err)
{
	client_free(owner);
}

static bool is_key(const struct control *control, int fd)
{
	struct stat shown, own;

	return fstat(fd, &shown) == 0 && fstat(control->listener.fd, &own) == 0 &&
	       shown.st_dev == own.st_dev && shown.st_ino == own.st_ino;
}

static void on_key(struct watch *watch, uint32_t events)
{
	static const struct channel_ops ops = { .request = on_request, .failed = on_failed };
	struct client *client = CONTAINER_OF(watch, struct client, socket);
	struct control *control = client->control;
	AUTO_FDS struct fds shown = { 0 };
	char byte;
	ssize_t len = socket_receive(watch->fd, &byte, 1, &shown, NULL, MSG_DONTWAIT);

	if (len == -EAGAIN)
		return;
	if (len != 1 || shown.count != 1 || !is_key(control, shown.items[0]) ||
	    control->client_count == CLIENTS_MAX) {
		client_free(client);
		return;
	}
	control->stranger_count--;
	control->client_count++;
	list_remove(&client->link);
	list_append(&control->clients, &client->link);
	client->channel = channel_new(watch_release(watch), &ops, client);
}

static struct client *first_of(struct list *list)
{
	return CONTAINER_OF(list_shift(list), struct client, link);
}

static void on_connection(struct watch *watch, uint32_t events)
{
	struct control *control = CONTAINER_OF(watch, struct control, listener);
	AUTO_CLOSE int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	struct ucred peer;

	if (fd < 0 ||
	    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }) < 0 ||
	    peer.uid != geteuid())
		return;
	/* So that those who say nothing cannot keep the owner out. */
	if (control->stranger_count == STRANGERS_MAX)
		client_free(first_of(&control->strangers));

	struct client *client = NEW(struct client);
	client->control = control;
	control->stranger_count++;
	list_append(&control->strangers, &client->link);
	watch_start(&client->socket, TAKE_FD(fd), EPOLLIN, on_key);
}

int control_init(struct control *control, const struct control_ops *ops,
                 const struct name_slot *slot, json_t *record, struct error *err)
{
	AUTO_CLOSE int fd = name_listen(slot);
	int r = fd;

	/* The listening socket is its own key: the file that leads to it is another inode. */
	json_object_set_new(record, "version", json_integer(RECORD_FORMAT));
	json_object_set_new(record, "pid", json_integer(getpid()));
	json_object_set_new(record, "key", json_integer(fd));
	if (r < 0 || (r = name_describe(slot, record)) < 0)
		return error_sys(err, r, "cannot create the control socket of %s", slot->name);
	*control = (struct control){ .ops = ops };
	list_init(&control->strangers);
	list_init(&control->clients);
	watch_start(&control->listener, TAKE_FD(fd), 0, on_connection);
	return 0;
}

void control_start(struct control *control, struct channel *agent)
{
	control->agent = agent;
	watch_set(&control->listener, EPOLLIN);
}

void control_done(struct control *control)
{
	watch_close(&control->listener);
	while (control->stranger_count > 0)
		client_free(first_of(&control->strangers));
	while (control->client_count > 0)
		client_free(first_of(&control->clients));
}

static int record_number(const struct name_slot *slot, const char *key)
{
	return (int)json_integer_value(json_object_get(slot->record, key));
}

bool control_is_suspended(const struct name_slot *slot)
{
	AUTO_FREE char *path = xformat("/proc/%d/status", record_number(slot, "pid"));
	AUTO_BUF struct buf status = { 0 };

	return file_read(AT_FDCWD, path, &status, 256 * KIB) == 0 &&
	       strstr(buf_string(&status), "\nState:\tT");
}

int control_connect(const struct name_slot *slot, struct error *err)
{
	struct ucred peer;

	if (!slot->record)
		return error_set(err, -EAGAIN, "%s is only just starting; try again", slot->name);
	if (record_number(slot, "version") != RECORD_FORMAT)
		return error_set(err, -ENOTSUP,
		                 "%s was started by another version of hutch; use that",
		                 slot->name);
	AUTO_CLOSE int fd = name_connect(slot);
	if (fd < 0)
		return error_sys(err, fd, "%s is ending, or has too many clients waiting",
		                 slot->name);
	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }) < 0)
		return error_errno(err, "cannot reach %s", slot->name);

	/* Of whoever really listens, so that an impostor is shown only what it has already. */
	AUTO_FREE char *path = xformat("/proc/%d/fd/%d", peer.pid, record_number(slot, "key"));
	AUTO_CLOSE int key_fd = fd_open(AT_FDCWD, path, O_PATH, 0);
	if (key_fd < 0)
		return error_set(
			err, -EPERM,
			"%s cannot be reached from inside a sandbox or another container; use "
			"a shell beside the one that started it",
			slot->name);
	ssize_t sent = socket_send(fd, SPAN("K"), &(struct fds){ { key_fd }, 1 }, 0);
	return sent < 0 ? error_sys(err, (int)sent, "cannot reach %s", slot->name) : TAKE_FD(fd);
}
