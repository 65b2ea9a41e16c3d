#include "unit/fake_agent.h"

#include <sys/socket.h>

#include "fuzz/mutator.h"

static void send_with(struct fake_agent *agent, struct span bytes, struct fds *fds)
{
	while (bytes.len > 0 && watch_active(&agent->watch)) {
		ssize_t sent = socket_send(agent->watch.fd, bytes, fds, MSG_DONTWAIT);

		if (sent == -EAGAIN) {
			turn_loop(10);
			continue;
		}
		if (sent < 0)
			return;
		fds_done(fds);
		bytes = span_after(bytes, (size_t)sent);
	}
}

void fake_agent_send_raw(struct fake_agent *agent, struct span bytes)
{
	send_with(agent, bytes, &(struct fds){ 0 });
}

static void greet(struct fake_agent *agent, struct span fields)
{
	AUTO_BUF struct buf hello = { 0 };

	frame_add(&hello, 0, FRAME_HELLO, 0, fields);
	fake_agent_send_raw(agent, agent->greeting.data ? agent->greeting : buf_span(&hello));
}

static void on_readable(struct watch *watch, uint32_t events)
{
	struct fake_agent *agent = CONTAINER_OF(watch, struct fake_agent, watch);
	struct frame frame;

	if (fd_read_into(watch->fd, &agent->in, 16 * KIB) <= 0)
		watch_close(watch);
	struct span rest = buf_span(&agent->in);
	while (frame_take(&rest, FRAME_REQUEST_MAX, &frame) == 0) {
		if (frame.type == FRAME_HELLO)
			greet(agent, frame.body);
		if (frame_is_request(frame.type)) {
			agent->requests++;
			agent->request = frame.type;
			agent->stream = frame.stream;
			if (agent->answers)
				fake_agent_send(agent, FRAME_DONE,
				                frame.type == FRAME_SPAWN ? SPAN(WITH_ERRNO("\2"))
				                                          : SPAN(""));
		}
	}
	buf_consume(&agent->in, buf_len(&agent->in) - rest.len);
}

int fake_agent_start(struct fake_agent *agent)
{
	int ours, theirs;

	*agent = (struct fake_agent){ 0 };
	assert_int_equal(socket_pair(SOCK_STREAM, &ours, &theirs), 0);
	watch_start(&agent->watch, ours, EPOLLIN, on_readable);
	return theirs;
}

void fake_agent_done(struct fake_agent *agent)
{
	watch_close(&agent->watch);
	buf_done(&agent->in);
}

static void encode(const struct fake_agent *agent, const struct line *line, struct buf *out)
{
	if (line->type == 0)
		buf_add(out, line->body);
	else
		frame_add(out, agent->stream, line->type, line->fds_claimed, line->body);
}

static void say_line(struct fake_agent *agent, const struct line *line)
{
	AUTO_BUF struct buf bytes = { 0 };
	AUTO_FDS struct fds fds = { 0 };

	while (fds.count < line->fds_sent) {
		AUTO_CLOSE int other = -1;
		int fd;

		assert_int_equal(socket_pair(SOCK_STREAM, &fd, &other), 0);
		fds_push(&fds, fd);
	}
	encode(agent, line, &bytes);
	send_with(agent, buf_span(&bytes), &fds);
}

void fake_agent_send(struct fake_agent *agent, uint8_t type, struct span body)
{
	say_line(agent, &(struct line){ type, body });
}

void fake_agent_say(struct fake_agent *agent, const struct line *lines)
{
	for (; lines->body.data; lines++)
		say_line(agent, lines);
}

void fake_agent_garble(struct fake_agent *agent, const struct line *lines, uint64_t *random)
{
	AUTO_BUF struct buf proper = { 0 }, damaged = { 0 };

	for (; lines->body.data; lines++)
		encode(agent, lines, &proper);
	mutate(random, buf_span(&proper), &damaged);
	fake_agent_send_raw(agent, buf_span(&damaged));
}

void fake_agent_hang_up(struct fake_agent *agent)
{
	if (watch_active(&agent->watch))
		shutdown(agent->watch.fd, SHUT_WR);
}
