# Replies for 01-first-steps.ipynb, played when no model is set up. The calls in them really run.
- prompt: what is in
  replies:
    - calls: [{name: read_file, arguments: {path: data/sales.csv, limit: 5}}]
    - text: |
        `data/sales.csv` has a row for each month and region, with units sold and revenue. It begins:

        ```
        {result}
        ```
- prompt: grew fastest
  replies:
    - text: I'll compare each region's revenue in 2026 with 2025.
      calls:
        - name: run_code
          arguments:
            code: |
              import pandas as pd

              sales = pd.read_csv("data/sales.csv", parse_dates=["month"])
              yearly = sales.pivot_table("revenue", "region", sales.month.dt.year, aggfunc="sum")
              growth = (yearly[2026] / yearly[2025] - 1).sort_values(ascending=False)
              print(f"{growth.index[0]}, by {growth.iloc[0]:.0%}")
    - text: |
        The fastest growth was in: **{result}**. Here is the trend.
      calls:
        - name: run_code
          arguments:
            code: |
              monthly = sales.pivot(index="month", columns="region", values="revenue")
              monthly.plot(title="Revenue by region", figsize=(7, 3));
    - text: The data is in `sales`, and each region's growth is in `growth`.
