from e2b_code_interpreter import Sandbox
with Sandbox.create() as s:
    print(s.run_code("import pandas as pd, numpy as np\npd.DataFrame({'v': np.random.randn(1000)}).v.std()").text)
