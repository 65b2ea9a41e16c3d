/* The exchange of RFC 7677, but with no user's name, as PostgreSQL has it. */
#include "gateway/scram.h"

#include <stdio.h>

#include "unit/support.h"

#define NONCE "rOprNGfwEbeRWgbNEkqO"
#define BOTH_NONCES "r=" NONCE "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0"
#define SALT ",s=W22ZaJ0SNY7soEsUEjb6gQ=="
#define AUTO_SCRAM CLEANUP(scram_done)

static void begin(struct scram *scram, bool over_tls, const char *hash, const char *header)
{
	AUTO_BUF struct buf first = { 0 };

	scram_first(scram, over_tls, span_of(hash), &first);
	AUTO_FREE char *wanted = xformat("%sn=,r=%s", header, scram->nonce);
	expect_span(buf_span(&first), span_of(wanted));
	assert_true(strlen(scram->nonce) >= 24);
	snprintf(scram->nonce, sizeof(scram->nonce), NONCE);
}

static void test_both_sides_prove_the_password(void **state)
{
	static const struct {
		bool over_tls;
		const char *hash, *header, *final, *signature;
	} cases[] = {
		{ false, "", "n,,",
		  "c=biws," BOTH_NONCES ",p=qvT2SWdEH5Q06albL+hjSYuUhCG7VndFyzIb7CK4n9k=",
		  "v=3HO6Qt1M4MKJrmlKaoOqLAI0/0TV0HZe7J9H3MBtSOg=" },
		{ true, "", "y,,",
		  "c=eSws," BOTH_NONCES ",p=VpuC5DGQa5ro9tXE9MnKs69NH1nxnuregZZcclqIGfM=",
		  "v=FOmOj9BpTGwvnzwBtWQjBaPmVxT9I8IeHBOhcIPu3us=" },
		{ true, "hash", "p=tls-server-end-point,,",
		  "c=cD10bHMtc2VydmVyLWVuZC1wb2ludCwsaGFzaA==," BOTH_NONCES
		  ",p=PQ32zsbW0V2kQaTumoyGg220NMxJBYBQ+gBt0L+C6jI=",
		  "v=hR7CsWQjwnMscDnqNrbjkW2E7TuXp+VhNM1r6+x49cc=" },
	};
	struct error err;

	ARRAY_EACH(row, cases) {
		AUTO_SCRAM struct scram scram = { 0 };
		AUTO_BUF struct buf final = { 0 };

		begin(&scram, row->over_tls, row->hash, row->header);
		assert_int_equal(scram_final(&scram, SPAN(BOTH_NONCES SALT ",i=4096"), "pencil",
		                             &final, &err),
		                 0);
		expect_span(buf_span(&final), span_of(row->final));
		ARRAY_EACH(other, cases)
			assert_int_equal(scram_verify(&scram, span_of(other->signature)),
			                 other == row);
		assert_false(scram_verify(&scram, SPAN("v=")));
		assert_false(scram_verify(&scram, span_head(span_of(row->signature), 42)));
	}
}

static void test_a_bad_challenge_gets_no_proof(void **state)
{
	static const char *const challenges[] = {
		"",
		"r=another" SALT ",i=4096",
		"r=rOpr" SALT ",i=4096",
		BOTH_NONCES SALT,
		BOTH_NONCES ",s=!,i=4096",
		BOTH_NONCES SALT ",i=0",
		BOTH_NONCES SALT ",i=4294967297",
		"m=extension," BOTH_NONCES SALT ",i=4096",
	};
	struct error err;

	ARRAY_EACH(text, challenges) {
		AUTO_SCRAM struct scram scram = { 0 };
		AUTO_BUF struct buf final = { 0 };

		begin(&scram, false, "", "n,,");
		expect(scram_final(&scram, span_of(*text), "pencil", &final, &err) == -EPROTO,
		       *text);
		expect(buf_len(&final) == 0, *text);
		/* All zeros, as the signature is until it has been worked out. */
		assert_false(scram_verify(&scram,
		                          SPAN("v=AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=")));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_both_sides_prove_the_password),
		cmocka_unit_test(test_a_bad_challenge_gets_no_proof),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
