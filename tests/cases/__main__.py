from tests.cases import suite

suite.main()
