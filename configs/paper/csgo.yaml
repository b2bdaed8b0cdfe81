# The CS:GO half of Table 1 in "Toward Stable World Models".
note: >-
  As published for CS:GO, with no error bars. Base is the released model. The paper does not state its starts,
  sampler or metric settings, so compare the order of the rows with yours, not the values.
protocol: {length: [16], resolution: [[150, 280]]}
columns: [WS-LPIPS, WS-MEt3R, WS-DINO, FVD, MSE, PSNR, SSIM]
rows:
  Base: ["0.8791", "0.7618", "0.8702", "611.5", "0.1678", "13.9723", "0.1971"]
  LCL: ["0.8159", "0.7460", "0.8485", "609.7", "0.1461", "14.5170", "0.2597"]
  IRP: ["0.7774", "0.7583", "0.8608", "610.5", "0.1431", "14.6141", "0.2226"]
  Base with refinement: ["0.8615", "0.7449", "0.8082", "607.8", "0.1708", "13.7549", "0.2082"]
  LCL with refinement: ["0.7506", "0.7423", "0.8135", "604.5", "0.1283", "15.0776", "0.2891"]
  IRP with refinement: ["0.7451", "0.7222", "0.8097", "606.4", "0.1367", "14.7531", "0.2350"]
