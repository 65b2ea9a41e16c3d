#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/socket.h"
#include "share/daemon/daemon.h"

#define TRIES 3

/* These keep their memory, as a fresh page is slow to come by in a virtual machine. */
static struct buf path, input;
static struct buf unsent; /* requests that have no reply */

/* Done twice, these would fail or do more. */
#define ONCE_ONLY                                                                                  \
	(1U << SHARE_MAKE | 1U << SHARE_LINK | 1U << SHARE_RENAME | 1U << SHARE_REMOVE |           \
	 1U << SHARE_WRITE)
#define CHANGING (ONCE_ONLY | 1U << SHARE_CHANGE | 1U << SHARE_ALLOCATE)

int control_receive(char *said)
{
	AUTO_FDS struct fds fds = { 0 };

	if (socket_receive(self.control_fd, said, 1, &fds, NULL, 0) <= 0)
		_exit(0);
	if (*said == SHARE_SAY_RENEW)
		self.renewal_asked = true;
	return fds_shift(&fds);
}

static int dial(void)
{
	char said = SHARE_SAY_DIAL;
	int r = (int)socket_send(self.control_fd, SPAN_OF_OBJECT(said), NULL, 0);

	if (r < 0)
		return r;
	do
		self.server_fd = control_receive(&said);
	while (said != SHARE_SAY_DIAL);
	return self.server_fd < 0 || fcntl(self.server_fd, F_SETFL, 0) < 0 ? -EIO : 0;
}

static void hang_up(void)
{
	fd_close(&self.server_fd);
	buf_done(&unsent);
	self.epoch++;
}

bool open_file_has_handle(const struct open_file *file)
{
	return file && file->handle && file->epoch == self.epoch;
}

void open_file_drop_handle(struct open_file *file)
{
	const struct share_request head = { SHARE_VERSION, SHARE_CLOSE, .handle = file->handle };

	if (open_file_has_handle(file))
		buf_add(&unsent, SPAN_OF_OBJECT(head));
	file->handle = 0;
}

bool ask_needs_flush(void)
{
	return buf_len(&unsent) > 0;
}

void ask_flush(void)
{
	if (ask_needs_flush() &&
	    share_send(self.server_fd, (struct span[]){ buf_span(&unsent) }, 1) < 0)
		hang_up();
	buf_done(&unsent);
}

/* Names the subject: by its handle, or by its path and what should be there. */
static int address(const struct question *question, struct share_request *head)
{
	const struct node *node = question->node;

	path.start = path.end = 0;
	if (open_file_has_handle(question->file)) {
		head->handle = question->file->handle;
		return 0;
	}
	if (question->file && head->op >= SHARE_OPEN) {
		head->open_flags |= question->file->flags;
		head->keeps = true;
	}
	if (question->child.len == 0 && !S_ISDIR(node->attr.mode) && !node->is_mounted &&
	    self.mode != SHARE_TEMPLATE)
		head->identity = node->identity;
	int r = node_add_path(node, question->child, &path);
	head->path_len = (uint16_t)buf_len(&path);
	return r;
}

static int receive(struct question *question)
{
	input.start = input.end = 0;
	for (size_t wanted = 4 * KIB; fd_read_into(self.server_fd, &input, wanted) > 0;) {
		struct span rest = buf_span(&input);

		if (!share_take(&rest, &question->reply, sizeof(question->reply)))
			continue;
		if (span_take(&rest, question->reply.data_len, &question->answer))
			return 0;
		wanted = question->reply.data_len - rest.len;
	}
	return -ECONNRESET;
}

/* Fails with -EPIPE if the server cannot have acted on it, and -ECONNRESET if it may have. */
static int ask_once(struct question *question)
{
	struct share_request head = question->head;
	int r = address(question, &head);

	head.version = SHARE_VERSION;
	head.uid = self.uid;
	head.gid = self.gid;
	head.data_len = (uint32_t)question->data.len;
	if (r < 0 || (self.server_fd < 0 && (r = dial()) < 0))
		return r;

	const struct span parts[] = { buf_span(&unsent), SPAN_OF_OBJECT(head), buf_span(&path),
		                      question->data };
	r = share_send(self.server_fd, parts, ARRAY_LEN(parts)) < 0 ? -EPIPE : receive(question);
	buf_done(&unsent);
	if (r < 0)
		hang_up();
	return r;
}

int ask(struct question *question)
{
	uint32_t kind = 1U << question->head.op;
	int r = -EPIPE;

	if (kind & CHANGING || question->head.open_flags & (O_CREAT | O_TRUNC))
		self.changes++;
	for (int i = 0; i < TRIES && (r == -EPIPE || (r == -ECONNRESET && !(kind & ONCE_ONLY)));
	     i++)
		r = ask_once(question);
	if (r < 0)
		return r == -EPIPE || r == -ECONNRESET ? -EIO : r;
	if (question->reply.handle) {
		question->file->handle = question->reply.handle;
		question->file->epoch = self.epoch;
	}

	r = question->reply.result;
	/* On hearing this, the kernel looks the name up again. */
	if (r == -ENOENT && question->child.len == 0 && question->head.op != SHARE_LINK)
		r = -ESTALE;
	return r;
}

struct buf ask_take_answer(void)
{
	input.start += sizeof(struct share_reply);
	return TAKE(input, (struct buf){ 0 });
}
