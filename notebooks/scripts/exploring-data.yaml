# Replies for 02-exploring-data.ipynb, played when no model is set up. The calls in them really run.
- prompt: anything odd
  replies:
    - calls:
        - name: run_code
          arguments:
            code: |
              missing = int(sales.isna().sum().sum())
              doubled = int(sales.duplicated(["month", "region"]).sum())
              price = sales.revenue / sales.units
              print(f"{missing} missing values, {doubled} repeated rows, unit prices from {price.min():.2f} to {price.max():.2f}")
    - text: "I checked for gaps, repeats and odd prices, and found: {result}."
- prompt: best month
  replies:
    - calls:
        - name: run_code
          arguments:
            code: |
              best = sales.loc[sales.groupby("region").revenue.idxmax()]
              print("; ".join(f"{row.region} in {row.month:%B %Y}" for row in best.itertuples()))
    - text: "{result}. The rows are in `best`."
- prompt: share of
  replies:
    - text: |
        ```python
        (sales.groupby("region").revenue.sum() / sales.revenue.sum()).plot.barh(title="Share of revenue");
        ```
