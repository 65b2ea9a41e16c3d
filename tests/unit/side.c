/* Two sides with TLS, on a pair of sockets. */
#include "http/side.h"

#include "base/socket.h"
#include "gateway/authority.h"
#include "gateway/tls.h"
#include "unit/support.h"

static void on_stirred(struct side *side)
{
	if (side_handshake(side, &(struct error){ 0 }) > 0)
		side_fill(side);
	side_flush(side);
}

/* In one write, so that the peer finds them together. */
static void update_keys(struct side *side, int times)
{
	BIO *wire = SSL_get_wbio(side->tls), *held = BIO_new(BIO_s_mem());
	char *bytes;

	BIO_up_ref(wire);
	SSL_set0_wbio(side->tls, held);
	while (times-- > 0) {
		assert_int_equal(SSL_key_update(side->tls, SSL_KEY_UPDATE_NOT_REQUESTED), 1);
		assert_int_equal(SSL_do_handshake(side->tls), 1);
	}
	long len = BIO_get_mem_data(held, &bytes);
	assert_int_equal(BIO_write(wire, bytes, (int)len), len);
	SSL_set0_wbio(side->tls, wire);
}

static void test_a_peer_cannot_keep_a_read_busy_with_updates_of_its_keys(void **state)
{
	struct side client = { 0 }, server = { 0 };
	struct destination host;
	int client_fd, server_fd;

	assert_int_equal(authority_init(NULL, &(struct error){ 0 }), 0);
	assert_true(destination_parse_host(SPAN("a.test"), &host));
	assert_int_equal(socket_pair(SOCK_STREAM, &client_fd, &server_fd), 0);
	side_open(&client, client_fd, on_stirred);
	side_open(&server, server_fd, on_stirred);
	side_start_tls(&client, tls_towards_host(&host, TLS_UNCHECKED, NULL));
	side_start_tls(&server, tls_towards_guest(&host));
	RUN_UNTIL(SSL_is_init_finished(server.tls));

	for (size_t sent = 1; sent <= 20; sent++) {
		update_keys(&client, 20);
		buf_add(&client.out, SPAN("."));
		side_flush(&client);
		RUN_UNTIL(buf_len(&server.in) == sent);
	}
	assert_false(server.broken);
	update_keys(&client, 1000);
	settle();
	assert_true(server.broken);
	side_close(&client);
	side_close(&server);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		FIXTURE_TEST(test_a_peer_cannot_keep_a_read_busy_with_updates_of_its_keys),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
